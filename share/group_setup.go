package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

const (
	offsetResetSetting = "share.auto.offset.reset"
	isolationSetting   = "share.isolation.level"
)

var errNotPropagated = errors.New("a broker does not have the group's settings yet")

// groupSetup has the checks and changes that precede a join. It has no mutable state.
type groupSetup struct {
	cfg         Config
	client      *kgo.Client
	coordinator *kafka.CoordinatorCache
}

var errNoShareGroups = fmt.Errorf("share groups are %w by this cluster: they need Kafka 4.1 or later, with the feature share.version at 1 or more",
	listener.ErrUnsupported)

func fetchAPIVersions(ctx context.Context, broker kmsg.Requestor) (*kmsg.ApiVersionsResponse, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "hark", "0"
	return req.RequestWith(ctx, broker)
}

func (s *groupSetup) checkVersion(ctx context.Context) error {
	resp, err := fetchAPIVersions(ctx, s.client)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		return k.ApiKey == kmsg.ShareFetch.Int16() && k.MaxVersion >= 1
	}) {
		return errNoShareGroups
	}
	return nil
}

// checkTopics finds a missing Read grant, which would otherwise show only in fetches.
func (s *groupSetup) checkTopics(ctx context.Context) error {
	req := kmsg.NewPtrMetadataRequest()
	for _, topic := range s.cfg.Topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	req.IncludeTopicAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	var denied []string
	for _, t := range resp.Topics {
		unreadable := t.ErrorCode == 0 && t.AuthorizedOperations >= 0 && t.AuthorizedOperations&(1<<kmsg.ACLOperationRead) == 0
		if t.Topic != nil && (unreadable || t.ErrorCode == kerr.TopicAuthorizationFailed.Code) {
			denied = append(denied, *t.Topic)
		}
	}
	if len(denied) > 0 {
		return fmt.Errorf("%w: grant Read on the topics %q: %w", listener.ErrAuthorization, denied, kerr.TopicAuthorizationFailed)
	}
	return nil
}

// prepareGroup sets a new group's settings, and returns once every broker has them:
// a partition's first fetch fixes its start offset, from its leader's settings at that time.
func (s *groupSetup) prepareGroup(ctx context.Context) error {
	exists, err := s.groupExists(ctx)
	if err != nil || exists || s.cfg.KeepGroupSettings {
		return err
	}
	unset, err := s.listUnsetSettings(ctx, s.client)
	if err == nil && len(unset) > 0 {
		err = s.setSettings(ctx, unset)
	}
	if errors.Is(kafka.ClassifyError(err), listener.ErrAuthorization) {
		return fmt.Errorf("%w: a new group needs the settings %v: either grant DescribeConfigs and AlterConfigs on the group, "+
			"or have an operator set them and use share.Config.KeepGroupSettings: %w", listener.ErrAuthorization, s.cfg.GroupSettings, err)
	}
	if err != nil {
		return err
	}
	// A broker that is down leaves this list within seconds, and catches up
	// before it leads a partition again.
	cluster, err := kafka.FetchMetadata(ctx, s.client)
	if err != nil {
		return err
	}
	results := make([]error, len(cluster.Brokers))
	var brokers sync.WaitGroup
	for i, b := range cluster.Brokers {
		brokers.Go(func() { results[i] = s.waitForSettings(ctx, s.client.Broker(int(b.NodeID))) })
	}
	brokers.Wait()
	return errors.Join(results...)
}

// waitForSettings returns nil once broker applies the group's settings. It reports
// them as soon as it starts to apply the metadata that has them, which takes a busy
// broker seconds. It has finished when it reports later metadata, which the
// controller writes twice a second even if nothing changes.
func (s *groupSetup) waitForSettings(ctx context.Context, broker kmsg.Requestor) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout*3/4)
	defer cancel()
	if unset, err := s.listUnsetSettings(ctx, broker); err != nil || len(unset) > 0 {
		return cmp.Or(err, errNotPropagated)
	}
	first, err := fetchAPIVersions(ctx, broker)
	// The epoch of a KRaft broker's features is its offset in the metadata log.
	if err != nil || first.FinalizedFeaturesEpoch <= 1 {
		return err
	}
	for retry.Sleep(ctx, 25*time.Millisecond) {
		current, err := fetchAPIVersions(ctx, broker)
		if ctx.Err() == nil && (err != nil || current.FinalizedFeaturesEpoch > first.FinalizedFeaturesEpoch) {
			return err
		}
	}
	return nil // the controller's idle records are disabled
}

// groupExists queries the coordinator, and fails if the ID belongs to another group type.
func (s *groupSetup) groupExists(ctx context.Context) (bool, error) {
	broker, err := s.coordinator.Find(ctx)
	if err != nil {
		return false, classifyGroupError(err)
	}
	list, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, s.client.Broker(int(broker)))
	if err == nil {
		err = kerr.ErrorForCode(list.ErrorCode)
	}
	if err != nil {
		s.coordinator.Invalidate()
		return false, err
	}
	for _, g := range list.Groups {
		if g.Group == s.cfg.Group && g.ProtocolType != "share" {
			return false, fmt.Errorf("%w (%s): choose another ID, or delete that group", listener.ErrGroupKind, g.GroupType)
		}
		if g.Group == s.cfg.Group {
			return true, nil
		}
	}
	return false, nil
}

func (s *groupSetup) listUnsetSettings(ctx context.Context, broker kmsg.Requestor) ([]string, error) {
	configs, err := kafka.FetchConfigs(ctx, broker, kmsg.ConfigResourceTypeGroupConfig, s.cfg.Group)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.cfg.GroupSettings)), func(name string) bool {
		return configs[name].Source == kmsg.ConfigSourceGroupConfig
	}), err
}

func (s *groupSetup) setSettings(ctx context.Context, names []string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: s.cfg.Group}
	for _, name := range names {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{
			Name: name, Op: kmsg.IncrementalAlterConfigOpSet, Value: new(s.cfg.GroupSettings[name]),
		})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, resource)
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	for _, r := range resp.Resources {
		err = kafka.ResponseError(r.ErrorCode, r.ErrorMessage)
		if kafka.IsAny(err, kerr.InvalidConfig, kerr.InvalidRequest) {
			return fmt.Errorf("%w: the broker rejects GroupSettings: %w", listener.ErrConfig, err)
		}
	}
	return err
}

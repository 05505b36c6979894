package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
)

const requestTimeout = 12 * time.Second

// groupClient sends requests over an engine's connection, and has those that
// concern the group. It is safe for concurrent use, and does not take mu.
type groupClient struct {
	conn        engine.Conn // set once, before the first request
	group       string
	router      kafka.Router // applies requestTimeout
	coordinator *kafka.CoordinatorCache
	throttle    throttleObserver
}

func newGroupClient(group string, throttleMonitor *kafka.ThrottleMonitor) *groupClient {
	c := &groupClient{group: group, throttle: throttleObserver{monitor: throttleMonitor}}
	c.router = c.newRouter(requestTimeout)
	c.coordinator = kafka.NewCoordinatorCache(group, c.router.Request)
	return c
}

// newRouter returns a router that applies timeout to each request, starting
// after any throttle time.
func (c *groupClient) newRouter(timeout time.Duration) kafka.Router {
	return func(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
		resp, err := engine.NewRouter(c.conn, timeout)(ctx, broker, req)
		if err == nil {
			c.throttle.observeResponse(broker, resp)
		}
		return resp, err
	}
}

// sendRequest sends req to broker and returns its response, of type R.
func sendRequest[R kmsg.Response](ctx context.Context, c *groupClient, broker int32, req kmsg.Request) (R, error) {
	resp, err := c.router(ctx, broker, req)
	typed, _ := resp.(R)
	return typed, err
}

// sendToCoordinator is sendRequest for the group coordinator. The caller passes
// the errors in the response to handleCoordinatorError.
func sendToCoordinator[R kmsg.Response](ctx context.Context, c *groupClient, req kmsg.Request) (resp R, err error) {
	coordinator, err := c.coordinator.Find(ctx)
	if err != nil {
		return resp, err
	}
	resp, err = sendRequest[R](ctx, c, coordinator, req)
	if err != nil {
		c.coordinator.Invalidate()
	}
	return resp, err
}

// handleCoordinatorError drops the cached coordinator if err says that it has moved.
func (c *groupClient) handleCoordinatorError(err error) {
	if kafka.IsAny(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable) {
		c.coordinator.Invalidate()
	}
}

// capVersionIf limits req to maxVersion if condition holds.
func capVersionIf(condition bool, req kmsg.Request, maxVersion int16) kmsg.Request {
	if condition {
		return kafka.CapVersion(req, maxVersion)
	}
	return req
}

// checkTopicAccess returns an error if a topic of metadata may not be read.
func (c *groupClient) checkTopicAccess(ctx context.Context, metadata topicMetadata) error {
	newDeniedError := func(topic string) error {
		return fmt.Errorf("topic %q: %w (grant Read on it)", topic, kerr.TopicAuthorizationFailed)
	}
	for topic, err := range metadata.missing {
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			return newDeniedError(topic)
		}
	}
	deniedTopic, err := engine.CheckTopicAccess(ctx, c.router, slices.Collect(maps.Keys(metadata.topics))...)
	if deniedTopic != "" {
		return newDeniedError(deniedTopic)
	}
	return err
}

// checkGroupType returns an error if the group may not be used, or has another type.
func (c *groupClient) checkGroupType(ctx context.Context) error {
	return engine.CheckGroupType(ctx, kafka.Router(func(ctx context.Context, _ int32, req kmsg.Request) (kmsg.Response, error) {
		return sendToCoordinator[kmsg.Response](ctx, c, req)
	}), c.group)
}

// storedCommit is a partition's commit, as the coordinator has it.
type storedCommit struct {
	checkpoint
	leaderEpoch int32  // -1 if unknown
	metadata    string // without marker
	marker      commitmeta.Marker
}

// fetchCommits returns the commits of those of tps, which are sorted, that have
// one. It adds to failed each partition for which that is unknown.
func (c *groupClient) fetchCommits(ctx context.Context, tps []topicPartition, failed partitionErrors) (map[topicPartition]storedCommit, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable = c.group, true
	for _, tp := range tps {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.Topic {
			req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: tp.Topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, tp.Partition)
		failed[tp] = kafka.ErrPartitionOmitted
	}
	resp, err := sendToCoordinator[*kmsg.OffsetFetchResponse](ctx, c, kafka.CapVersion(req, 7))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if errors.Is(err, kerr.GroupIDNotFound) { // a new group with no members
		clear(failed)
		return nil, nil
	}
	if err != nil {
		c.handleCoordinatorError(err)
		return nil, fmt.Errorf("reading committed offsets: %w", err)
	}
	commits := map[topicPartition]storedCommit{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			tp := topicPartition{Topic: t.Topic, Partition: p.Partition}
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				failed[tp] = fmt.Errorf("reading its committed offset: %w", err)
				continue
			}
			delete(failed, tp)
			if p.Offset >= 0 {
				marker, metadata := commitmeta.CutMarker(*cmp.Or(p.Metadata, new("")))
				commits[tp] = storedCommit{commitmeta.Parse(p.Offset, metadata), p.LeaderEpoch, metadata, marker}
			}
		}
	}
	return commits, nil
}

// describeClassicGroup returns the state "Dead" if there is no such classic group.
func (c *groupClient) describeClassicGroup(ctx context.Context) (group kmsg.DescribeGroupsResponseGroup, err error) {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{c.group}
	resp, err := sendToCoordinator[*kmsg.DescribeGroupsResponse](ctx, c, req)
	if err != nil {
		return group, err
	}
	if len(resp.Groups) != 1 {
		return group, fmt.Errorf("the DescribeGroups response has %d groups, expected 1", len(resp.Groups))
	}
	group = resp.Groups[0]
	if group.ErrorCode == kerr.GroupIDNotFound.Code {
		return kmsg.DescribeGroupsResponseGroup{State: "Dead"}, nil
	}
	return group, kerr.ErrorForCode(group.ErrorCode)
}

// fetchServerAssignment returns the partitions in the current or target
// assignment of any member of a KIP-848 group.
func (c *groupClient) fetchServerAssignment(ctx context.Context) (map[topicPartition]bool, error) {
	req := kmsg.NewPtrConsumerGroupDescribeRequest()
	req.Groups = []string{c.group}
	resp, err := sendToCoordinator[*kmsg.ConsumerGroupDescribeResponse](ctx, c, req)
	if err != nil {
		return nil, err
	}
	assigned := map[topicPartition]bool{}
	for _, group := range resp.Groups {
		if err := kerr.ErrorForCode(group.ErrorCode); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return nil, err
		}
		for _, member := range group.Members {
			for _, t := range slices.Concat(member.Assignment.TopicPartitions, member.TargetAssignment.TopicPartitions) {
				for _, partition := range t.Partitions {
					assigned[topicPartition{Topic: t.Topic, Partition: partition}] = true
				}
			}
		}
	}
	return assigned, nil
}

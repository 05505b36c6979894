package kafkatest

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// configAdmin is the part of a [Cluster] that sets configs and quotas.
type configAdmin struct {
	*connection
	versions versionProbe
}

// SetGroupConfig sets configs of a group, such as "share.auto.offset.reset=earliest", and waits
// until the brokers have them. Call it before the group's first member joins.
func (a configAdmin) SetGroupConfig(group string, configs ...string) {
	a.t.Helper()
	values := parseConfigs(a.t, configs)
	if a.Fake == nil {
		a.setConfig(kmsg.ConfigResourceTypeGroupConfig, group, values)
		return
	}
	a.Fake.SetGroupConfigs(group, values)
	// kfake stores numeric configs per group but applies only the broker-wide ones. No other test uses this cluster.
	for key, value := range values {
		if strings.HasSuffix(key, ".ms") || strings.HasSuffix(key, ".limit") || strings.HasSuffix(key, ".locks") {
			resps, err := a.Admin.AlterBrokerConfigs(a.newContext(), []kadm.AlterConfig{{Name: "group." + key, Value: &value}})
			a.requireNoError(err, "set group."+key)
			a.requireNoError(resps[0].Err, "set group."+key)
		}
	}
}

// SetLockDuration sets how long a share group's locks last. Kafka allows no less than a second.
func (a configAdmin) SetLockDuration(group string, d time.Duration) {
	a.t.Helper()
	a.SetGroupConfig(group, fmt.Sprint("share.record.lock.duration.ms=", d.Milliseconds()))
}

// SetDeliveryLimit sets how often a share group delivers a record, from 2 to 10.
// It skips the test before Kafka 4.3, where the limit is broker-wide.
func (a configAdmin) SetDeliveryLimit(group string, limit int) {
	a.t.Helper()
	a.versions.RequireVersion("4.3")
	a.SetGroupConfig(group, fmt.Sprint("share.delivery.count.limit=", limit))
}

// SetTopicConfig sets configs of a topic, such as "retention.ms=1000", and waits until the
// brokers have them.
func (a configAdmin) SetTopicConfig(topic string, configs ...string) {
	a.t.Helper()
	a.setConfig(kmsg.ConfigResourceTypeTopic, topic, parseConfigs(a.t, configs))
}

func (a configAdmin) setConfig(resourceType kmsg.ConfigResourceType, name string, values map[string]string) {
	a.t.Helper()
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: resourceType, ResourceName: name}
	for key, value := range values {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	alter := kmsg.NewPtrIncrementalAlterConfigsRequest()
	alter.Resources = append(alter.Resources, resource)
	altered, err := alter.RequestWith(a.newContext(), a.Client)
	a.requireNoError(err, "configure "+name)
	a.requireNoError(toBrokerError(altered.Resources[0].ErrorCode, altered.Resources[0].ErrorMessage), "configure "+name)

	a.waitOnEveryBroker("the configs of "+name, func(broker kmsg.Requestor) error {
		describe := kmsg.NewPtrDescribeConfigsRequest()
		describe.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: resourceType, ResourceName: name}}
		described, err := describe.RequestWith(a.newContext(), broker)
		if err != nil {
			return err
		}
		missing := maps.Clone(values)
		for _, config := range described.Resources[0].Configs {
			if config.Value != nil && *config.Value == values[config.Name] {
				delete(missing, config.Name)
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("a broker lacks %v", missing)
		}
		return nil
	})
}

func parseConfigs(t testing.TB, configs []string) map[string]string {
	t.Helper()
	values := map[string]string{}
	for _, config := range configs {
		key, value, ok := strings.Cut(config, "=")
		if !ok {
			t.Fatalf("config %q is not key=value", config)
		}
		values[key] = value
	}
	return values
}

func toBrokerError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return errors.Join(err, errors.New(*message))
	}
	return err
}

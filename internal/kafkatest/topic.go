package kafkatest

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// topicAdmin is the part of a [Cluster] that creates, describes and deletes topics.
type topicAdmin struct{ *connection }

// NewTopic creates a topic with a unique name. See [Cluster.CreateTopic].
func (a topicAdmin) NewTopic(partitions int, configs ...string) string {
	a.t.Helper()
	topic := a.Name()
	a.CreateTopic(topic, partitions, configs...)
	return topic
}

// CreateTopic creates a topic, with configs such as "retention.ms=1000", and waits until its
// leaders are ready. When the test ends it is deleted, with its -dlt and -retry topics.
func (a topicAdmin) CreateTopic(topic string, partitions int, configs ...string) {
	a.t.Helper()
	values := map[string]*string{}
	for key, value := range parseConfigs(a.t, configs) {
		values[key] = &value
	}
	_, err := a.Admin.CreateTopic(a.newContext(), int32(partitions), -1, values, topic)
	a.requireNoError(err, "create topic "+topic)
	if a.Fake == nil {
		a.t.Cleanup(func() { a.deleteWithDerivedTopics(topic) })
	}
	a.waitForLeaders(topic, partitions)
}

// AddPartitions grows a topic by n partitions and waits until their leaders are ready.
func (a topicAdmin) AddPartitions(topic string, n int) {
	a.t.Helper()
	total := len(a.EndOffsets(topic)) + n
	resps, err := a.Admin.UpdatePartitions(a.newContext(), total, topic)
	a.requireNoError(errors.Join(err, resps.Error()), "add partitions to "+topic)
	a.waitForLeaders(topic, total)
	a.Client.PurgeTopicsFromClient(topic)
}

// DeleteTopic deletes a topic and waits until it is gone, so that it can be created again.
func (a topicAdmin) DeleteTopic(topic string) {
	a.t.Helper()
	_, err := a.Admin.DeleteTopic(a.newContext(), topic)
	a.requireNoError(err, "delete topic "+topic)
	a.waitOnEveryBroker("the deletion of "+topic, func(broker kmsg.Requestor) error {
		_, err := a.describeTopic(broker, topic)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		}
		return errors.Join(err, errors.New("a broker still has the topic"))
	})
	a.Client.PurgeTopicsFromClient(topic)
}

// TopicExists reports whether a topic exists, without creating it.
func (a topicAdmin) TopicExists(topic string) bool {
	a.t.Helper()
	_, err := a.describeTopic(a.Client, topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return false
	}
	a.requireNoError(err, "describe topic "+topic)
	return true
}

// EndOffsets returns the offset that the next record of each partition will get.
func (a topicAdmin) EndOffsets(topic string) map[int32]int64 {
	a.t.Helper()
	ends := map[int32]int64{}
	retryUntilSuccess(a.t, "the end offsets of "+topic, func() error {
		listed, err := a.Admin.ListEndOffsets(a.newContext(), topic)
		for partition, end := range listed[topic] {
			if end.Err == nil {
				ends[partition] = end.Offset
			}
		}
		return errors.Join(err, listed.Error())
	})
	return ends
}

func (a topicAdmin) waitForLeaders(topic string, partitions int) {
	a.t.Helper()
	a.waitOnEveryBroker("topic "+topic, func(broker kmsg.Requestor) error {
		described, err := a.describeTopic(broker, topic)
		if err == nil && len(described.Partitions) != partitions {
			return fmt.Errorf("the topic has %d of %d partitions", len(described.Partitions), partitions)
		}
		return err
	})
	a.EndOffsets(topic) // succeeds only when every leader is ready
}

func (a topicAdmin) deleteWithDerivedTopics(topic string) {
	all, err := kmsg.NewPtrMetadataRequest().RequestWith(a.newContext(), a.Client)
	a.requireNoError(err, "list topics")
	var names []string
	for _, t := range all.Topics {
		if name := *t.Topic; name == topic || strings.HasPrefix(name, topic+"-dlt") || strings.HasPrefix(name, topic+"-retry") || name == topic+"-replies" {
			names = append(names, name)
		}
	}
	_, err = a.Admin.DeleteTopics(a.newContext(), names...)
	a.requireNoError(err, "delete topic "+topic)
}

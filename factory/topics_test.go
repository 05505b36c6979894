package factory_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// countPartitions returns 0 for a topic that is missing.
func countPartitions(t *testing.T, c *kafkatest.Cluster, topic string) int {
	t.Helper()
	metadata, err := kafka.FetchMetadata(t.Context(), c.Client, topic)
	if err != nil {
		t.Fatal(err)
	}
	described, _ := metadata.FindTopic(topic)
	return len(described.Partitions)
}

func TestListenerCreatesDeclaredTopicsAtStart(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		s.topic = s.Name()
		s.cluster.DeclaredTopics = []factory.Topic{{Name: s.topic, Partitions: 3, ReplicationFactor: 1, Configs: map[string]string{"retention.ms": "7200000"}}}
		s.startWatchedListener(acceptText)
		kafkatest.WaitUntil(t, "the topic", func() bool { return countPartitions(t, s.Cluster, s.topic) == 3 })
		s.sendValues("a")
		s.waitUntilSettled()
		configs, err := kafka.FetchTopicConfigs(t.Context(), s.Client, s.topic, "retention.ms")
		if err != nil || *configs["retention.ms"].Value != "7200000" {
			t.Errorf("its configs are %v, %v", configs, err)
		}
	})
}

func TestKafkaGoPullConsumerCreatesDeclaredTopics(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.Name()
	cluster := factory.Config{Brokers: c.Brokers, Logger: zap.NewNop(), DeclaredTopics: []factory.Topic{{Name: topic}}}
	puller, err := factory.NewConsumer(cluster).Consumer(t.Context(), consumer.Config{Group: c.NewGroup(), Topics: []string{topic}, Engine: kafkago.Engine{}})
	if err != nil {
		t.Fatal(err)
	}
	if err := puller.Close(t.Context()); err != nil || countPartitions(t, c, topic) == 0 {
		t.Errorf("the topic is missing, or Close failed: %v", err)
	}
}

func TestConcurrentCreateTopicsLeavesExistingTopicUnchanged(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	core, logs := observer.New(zap.WarnLevel)
	existing, missing := c.NewTopic(1), c.Name()
	cluster := factory.Config{Brokers: c.Brokers, Logger: zap.New(core), DeclaredTopics: []factory.Topic{{Name: existing, Partitions: 4}, {Name: missing, Partitions: 2}}}
	var group errgroup.Group
	for range 3 {
		group.Go(func() error { return cluster.CreateTopics(t.Context()) })
	}
	if err := group.Wait(); err != nil || countPartitions(t, c, existing) != 1 || countPartitions(t, c, missing) != 2 {
		t.Errorf("unexpected partition counts, or %v", err)
	}
	if warnings := logs.FilterMessageSnippet("another partition count"); warnings.Len() != 3 || warnings.FilterField(zap.String("topic", existing)).Len() != 3 {
		t.Errorf("the warnings are %v", warnings.All())
	}
}

func TestRejectedDeclaredTopicFailsTheStart(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	s.cluster.DeclaredTopics = []factory.Topic{{Name: s.Name(), ReplicationFactor: 99}}
	c, err := s.buildContainer(acceptText)
	if err != nil {
		t.Fatal(err)
	}
	if err := c.Run(t.Context()); !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), s.cluster.DeclaredTopics[0].Name) {
		t.Errorf("Run returned %v", err)
	}
}

func TestDeclaredTopicNeedsCreateACLOnlyIfMissing(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	existing, missing := c.NewTopic(1), c.Name()
	user, password := c.NewUser()
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, existing, kmsg.ACLOperationDescribe)
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, missing, kmsg.ACLOperationDescribe)
	cluster := factory.Config{
		Brokers: c.SecureBrokers, TLS: c.TLS, SASL: factory.SASLScram512(user, password), Logger: zap.NewNop(),
		DeclaredTopics: []factory.Topic{{Name: existing}, {Name: missing}},
	}
	if err := cluster.CreateTopics(t.Context()); !errors.Is(err, listener.ErrAuthorization) || !strings.Contains(err.Error(), missing) || !strings.Contains(err.Error(), "Create") {
		t.Errorf("CreateTopics returned %v", err)
	}
}

func TestInvalidDeclaredTopicsAreConfigErrors(t *testing.T) {
	t.Parallel()
	_, err := factory.Config{Brokers: []string{"localhost"}, DeclaredTopics: []factory.Topic{
		{Name: "a b"}, {Name: "c", Partitions: -1}, {Name: "d", ReplicationFactor: 1 << 16}, {Name: "c"},
	}}.ClientOptions()
	for _, expected := range []string{"DeclaredTopics[0]", "-1 Partitions", "ReplicationFactor of 65536", `"c" is declared twice`} {
		if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), expected) {
			t.Errorf("%v, expected %q", err, expected)
		}
	}
}

func TestCreateTopicsTag(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		s.topic = s.Name()
		s.runInBackground(s.registerHandler("Job", `create-topics:"2,1"`, acceptText).Run)
		kafkatest.WaitUntil(t, "the topic", func() bool { return countPartitions(t, s.Cluster, s.topic) == 2 })
		s.sendValues("a")
		s.waitUntilSettled()
	})
}

package kafkatest_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"go.uber.org/goleak"

	"github.com/hark-go/hark/internal/kafkatest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func assertValues(t *testing.T, records []*kgo.Record, expected ...string) {
	t.Helper()
	if actual := kafkatest.Values(records); !slices.Equal(actual, expected) {
		t.Fatalf("values = %q, expected %q", actual, expected)
	}
}

func newTimeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
	t.Cleanup(cancel)
	return ctx
}

func TestTopicCanBeExpandedAndRecreated(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(2)
	c.FillTopic(topic, 5)
	c.AddPartitions(topic, 1)
	c.Produce(&kgo.Record{Topic: topic, Partition: 2, Value: []byte("third")})
	assertValues(t, c.Read(topic, 6), "0", "2", "4", "1", "3", "third")

	c.DeleteTopic(topic)
	if c.CountRecords(topic) != 0 || c.TopicExists(topic) {
		t.Fatal("the topic exists after its deletion")
	}
	c.CreateTopic(topic, 1)
	c.FillTopic(topic, 1)
	assertValues(t, c.Read(topic, 1), "0")
}

func TestTopicsAreDeletedWithTheirTest(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewReal(t)
	var topic string
	t.Run("owner", func(t *testing.T) {
		topic = kafkatest.NewReal(t).NewTopic(1)
		c.CreateTopic(topic+"-dlt", 1)
	})
	kafkatest.WaitUntil(t, "the deletion of both topics", func() bool { return !c.TopicExists(topic) && !c.TopicExists(topic+"-dlt") })
}

func TestReadSeesOnlyCommittedRecords(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(1)
	c.BeginTransaction(kafkatest.NewRecords(topic, "committed")...).Commit()
	c.BeginTransaction(kafkatest.NewRecords(topic, "aborted")...).Abort()
	open := c.BeginTransaction(kafkatest.NewRecords(topic, "open")...)
	assertValues(t, c.Read(topic, 0), "committed")
	open.Commit()
	if end := c.EndOffsets(topic)[0]; end != 6 {
		t.Fatalf("end offset = %d, expected 6: three records and three markers", end)
	}
	assertValues(t, c.Read(topic, 2), "committed", "open")
}

func TestCompactLeavesGaps(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(2)
	for _, key := range "abbccdd" {
		c.Produce(&kgo.Record{Topic: topic, Key: []byte{byte(key)}, Value: []byte("v")})
	}
	c.CompactTopic(topic)
	var offsets []int64
	for _, r := range c.Read(topic, 0) {
		offsets = append(offsets, r.Offset)
	}
	if expected := []int64{0, 2, 4, 6}; !slices.Equal(offsets, expected) {
		t.Fatalf("offsets = %v, expected %v", offsets, expected)
	}
}

func TestCommitted(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, group := c.NewTopic(3), c.NewGroup()
	c.FillTopic(topic, 2)
	if actual := c.CommittedOffsets(group, topic); len(actual) != 0 {
		t.Fatalf("a new group has offsets %v", actual)
	}
	member := c.NewClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond))
	for polled := 0; polled < 2; {
		records := pollRecords(t, member)
		polled += len(records)
		if err := member.CommitRecords(newTimeoutContext(t), records...); err != nil {
			t.Fatal(err)
		}
	}
	c.WaitCommitted(group, topic)
	if actual, expected := c.CommittedOffsets(group, topic), map[int32]int64{0: 1, 1: 1}; !maps.Equal(actual, expected) {
		t.Fatalf("committed = %v, expected %v", actual, expected)
	}
}

func pollRecords(t *testing.T, client *kgo.Client) []*kgo.Record {
	t.Helper()
	for ctx := newTimeoutContext(t); ; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		if !fetches.Empty() {
			return fetches.Records()
		}
	}
}

func newShareMember(c *kafkatest.Cluster, group, topic string) *kgo.Client {
	c.SetGroupConfig(group, "share.auto.offset.reset=earliest")
	return c.NewClient(kgo.ShareGroup(group), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))
}

func TestShareLag(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, group := c.NewTopic(2), c.NewGroup()
	c.Produce(kafkatest.NewRecords(topic, "a", "b", "c")...)
	if lag := c.ShareLag(group, topic); lag != 3 {
		t.Fatalf("a new group's lag = %d, expected 3", lag)
	}
	member := newShareMember(c, group, topic)
	for accepted := 0; accepted < 3; {
		for _, r := range pollRecords(t, member) {
			r.Ack(kgo.AckAccept)
			accepted++
		}
	}
	if err := member.FlushAcks(newTimeoutContext(t)); err != nil {
		t.Fatal(err)
	}
	c.WaitShareLag(group, topic, 0)
}

func TestLocksExpireUntilDeliveryLimit(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, group := c.NewTopic(1), c.NewGroup()
	c.SetLockDuration(group, time.Second)
	c.SetDeliveryLimit(group, 2)
	c.FillTopic(topic, 1)
	// Neither member settles, so the lag ends only when the record reaches the delivery limit.
	pollRecords(t, newShareMember(c, group, topic))
	newShareMember(c, group, topic)
	c.WaitShareLag(group, topic, 0)
}

func TestGroupsAcceptShortTimeouts(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, group := c.NewTopic(1), c.NewGroup()
	c.SetGroupConfig(c.NewGroup(), "consumer.heartbeat.interval.ms=50", "consumer.session.timeout.ms=500")
	c.SetGroupConfig(c.NewGroup(), "share.heartbeat.interval.ms=50", "share.session.timeout.ms=500")
	c.SetLockDuration(group, time.Second)
	c.FillTopic(topic, 1)
	r := pollRecords(t, newShareMember(c, group, topic))[0]
	if remaining := time.Until(r.AcquisitionDeadline()); remaining > time.Second {
		t.Fatalf("the lock expires in %v, expected at most 1s", remaining)
	}
}

func TestVersions(t *testing.T) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		if !kafkatest.NewFake(t).CanRenew() || kafkatest.NewFake(t, kfake.MaxVersions(kversion.V4_1_0())).CanRenew() {
			t.Fatal("expected renewal by default and none with the APIs of 4.1")
		}
	})
	t.Run("real", func(t *testing.T) {
		c, version := kafkatest.NewReal(t), os.Getenv("HARK_TEST_KAFKA_VERSION")
		if version == "" {
			t.Skip("needs HARK_TEST_KAFKA_VERSION")
		}
		for _, release := range []string{"4.1", "4.2", "4.3", "4.4"} {
			if actual, expected := c.IsVersionAtLeast(release), version >= release; actual != expected {
				t.Errorf("on %s, AtLeast(%s) = %v", version, release, actual)
			}
		}
		if actual := c.CanRenew(); actual != (version >= "4.2") {
			t.Errorf("on %s, CanRenew() = %v", version, actual)
		}
	})
}

func TestToolProducesWithJava(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(1)
	c.RunToolWithInput("a\nb\n", "console-producer", "--topic", topic)
	assertValues(t, c.Read(topic, 2), "a", "b")
	if out := c.RunTool("get-offsets", "--topic", topic); strings.TrimSpace(out) != topic+":0:2" {
		t.Fatalf("get-offsets printed %q", out)
	}
}

func TestSecureListenerChecksPasswordsAndGrants(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	topic := c.NewTopic(1)
	describe := func(mechanism sasl.Mechanism) error {
		client := c.NewClient(kgo.SeedBrokers(c.SecureBrokers...), kgo.DialTLSConfig(c.TLS), kgo.SASL(mechanism), kgo.RequestRetries(0))
		_, err := kadm.NewClient(client).ListTopics(newTimeoutContext(t), topic)
		return err
	}
	root := scram.Auth{User: c.User, Pass: c.Password}
	for _, mechanism := range []sasl.Mechanism{
		plain.Auth{User: c.User, Pass: c.Password}.AsMechanism(), root.AsSha256Mechanism(), root.AsSha512Mechanism(),
	} {
		if err := describe(mechanism); err != nil {
			t.Errorf("%s: %v", mechanism.Name(), err)
		}
	}

	user, password := c.NewUser()
	if err := describe(scram.Auth{User: user, Pass: "wrong"}.AsSha256Mechanism()); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("with a wrong password: %v", err)
	}
	credentials := scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	if err := describe(credentials); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("without a grant: %v", err)
	}
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, topic, kmsg.ACLOperationDescribe)
	if err := describe(credentials); err != nil {
		t.Errorf("with a grant: %v", err)
	}
}

package producer

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sync/errgroup"

	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

func newPublisher(t *testing.T, brokers []string, opts ...kgo.Opt) source.Publisher {
	p := NewPublisher(nil, append(opts, kgo.SeedBrokers(brokers...))...)
	t.Cleanup(p.Close)
	return p
}

func generateRandomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func fetchTopicConfig(t *testing.T, c *kafkatest.Cluster, topic, key string) (value string) {
	t.Helper()
	kafkatest.WaitUntil(t, "the configs of "+topic, func() bool {
		described, err := c.Admin.DescribeTopicConfigs(t.Context(), topic)
		assertNoError(t, err)
		for _, config := range described[0].Configs {
			if config.Key == key {
				value = config.MaybeValue()
			}
		}
		return value != ""
	})
	return value
}

// writeDeadLetter writes to the dead-letter topic of source, as the container does.
func writeDeadLetter(ctx context.Context, p source.Publisher, sourceTopic string, value []byte) error {
	if _, err := p.Ensure(ctx, source.TopicSpec{Name: sourceTopic + "-dlt", Source: sourceTopic}); err != nil {
		return err
	}
	return p.Publish(ctx, record.Message{Topic: sourceTopic + "-dlt", Value: value})
}

func TestPublishPreservesMessageAndLogsNoPayload(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(1)
	core, logs := observer.New(zap.DebugLevel)
	p := NewPublisher(zap.New(core), kgo.SeedBrokers(c.Brokers...))
	headers := []record.Header{{Key: "h", Value: []byte("private")}, {Key: "h"}}
	assertNoError(t, p.Publish(t.Context(), record.Message{Topic: topic, Key: []byte("private"), Value: []byte("private"), Headers: headers}))
	p.Close()
	p.Reopen()
	assertNoError(t, p.Publish(t.Context(), record.Message{Topic: topic, Key: []byte{}}))
	assertNoError(t, p.Publish(t.Context(), record.Message{Topic: topic, Value: []byte{}}))
	p.Close()

	rs := c.Read(topic, 3)
	if r := rs[0]; string(r.Key) != "private" || string(r.Value) != "private" || fmt.Sprint(r.Headers) != fmt.Sprint(headers) {
		t.Errorf("actual %+v", r)
	}
	if rs[1].Key == nil || rs[1].Value != nil || rs[2].Key != nil || rs[2].Value == nil {
		t.Errorf("null and empty are not distinguished: %#v, %#v", rs[1], rs[2])
	}
	for _, e := range logs.All() {
		if e.Level > zap.DebugLevel || strings.Contains(fmt.Sprint(e.Message, e.ContextMap()), "private") {
			t.Errorf("logged %v", e)
		}
	}
}

func TestPublishChoosesPartitions(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, p := c.NewTopic(7), newPublisher(t, c.Brokers)
	// Java's murmur2 of "foobar" is -790332482, and of "abc" 479470107.
	const foobar, abc = (-790332482 & 0x7fffffff) % 7, 479470107 % 7
	for _, tc := range []struct {
		key       string
		partition *int32
		expected  int
	}{{"foobar", nil, foobar}, {"abc", nil, abc}, {"abc", new(int32(0)), 0}, {"abc", new(int32(6)), 6}, {"abc", new(int32(7)), abc}, {"abc", new(int32(-2)), abc}} {
		assertNoError(t, p.Publish(t.Context(), record.Message{Topic: topic, Key: []byte(tc.key), Partition: tc.partition, Value: []byte(strconv.Itoa(tc.expected))}))
	}
	for _, r := range c.Read(topic, 6) {
		if string(r.Value) != strconv.Itoa(int(r.Partition)) {
			t.Errorf("key %s went to partition %d, expected %s", r.Key, r.Partition, r.Value)
		}
	}
}

func TestOnlyMessagesAboveTopicLimitAreTooLarge(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	p := newPublisher(t, c.Brokers)
	for _, limit := range []int{20_000, 3_000_000} {
		topic := c.NewTopic(1, "max.message.bytes="+strconv.Itoa(limit))
		var wg sync.WaitGroup
		for i := range 12 { // concurrently, so that they share batches
			wg.Go(func() {
				size := []int{10, limit - 200, 9_000, limit + 1}[i%4]
				err := p.Publish(t.Context(), record.Message{Topic: topic, Value: generateRandomBytes(size)})
				if size <= limit && err != nil || size > limit && !errors.Is(err, record.ErrTooLarge) {
					t.Errorf("%d bytes with a limit of %d: %v", size, limit, err)
				}
			})
		}
		wg.Wait()
		if n := c.EndOffsets(topic)[0]; n != 9 {
			t.Errorf("%d records were written, expected 9", n)
		}
	}
}

func TestPublishCompressesRecordAboveTopicLimit(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	value := bytes.Repeat([]byte("compressible "), 400_000)
	assertNoError(t, newPublisher(t, c.Brokers).Publish(t.Context(), record.Message{Topic: c.NewTopic(1), Value: value}))
}

func TestPublishCreatesNoTopic(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t, kfake.AllowAutoTopicCreation())
	topic, p := c.Name(), newPublisher(t, c.Brokers)
	assertError(t, p.Publish(t.Context(), record.Message{Topic: topic}), kerr.UnknownTopicOrPartition, topic)
	if c.TopicExists(topic) {
		t.Error("the topic was created")
	}
	assertError(t, callEnsure(t.Context(), p, "a b", "a"), record.ErrConfig, `"a b"`)
}

func TestEnsureInheritsSourceTopicConfig(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	sourceTopic := c.NewTopic(5, "max.message.bytes=2000000", "cleanup.policy=compact")
	publishers := []source.Publisher{newPublisher(t, c.Brokers), newPublisher(t, c.Brokers)}
	var g errgroup.Group
	for i := range 20 {
		g.Go(func() error { return writeDeadLetter(t.Context(), publishers[i%2], sourceTopic, nil) })
	}
	assertNoError(t, g.Wait())
	dlt := sourceTopic + "-dlt"
	actual := fmt.Sprint(len(c.Read(dlt, 20)), len(c.EndOffsets(dlt)), " ", fetchTopicConfig(t, c, dlt, "max.message.bytes"), " ", fetchTopicConfig(t, c, dlt, "cleanup.policy"))
	if expected := "20 5 2065536 delete"; actual != expected {
		t.Errorf("records, partitions, size and policy are %s, expected %s", actual, expected)
	}
}

func TestEnsureInheritsReplicationSettings(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewFake(t)
	source := c.Name()
	_, err := c.Admin.CreateTopic(t.Context(), 1, 2, map[string]*string{"min.insync.replicas": new("2")}, source)
	assertNoError(t, err)
	assertNoError(t, writeDeadLetter(t.Context(), newPublisher(t, c.Brokers), source, nil))
	if replicas, inSync := c.Fake.TopicInfo(source+"-dlt").NumReplicas, fetchTopicConfig(t, c, source+"-dlt", "min.insync.replicas"); replicas != 2 || inSync != "2" {
		t.Errorf("%d replicas, of which %s must be in sync", replicas, inSync)
	}
}

func TestEnsureWithDeletedSourceTopic(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	source := c.NewTopic(3)
	c.DeleteTopic(source)
	assertNoError(t, writeDeadLetter(t.Context(), newPublisher(t, c.Brokers), source, generateRandomBytes(2<<20)))
}

func TestEnsureRetriesAfterPolicyViolationAndCachesResult(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewFake(t)
	source, network := c.NewTopic(1), kafkatest.NewNetwork(t)
	c.Fake.ControlKey(int16(kmsg.CreateTopics), func(r kmsg.Request) (kmsg.Response, error, bool) {
		resp := r.ResponseKind().(*kmsg.CreateTopicsResponse)
		resp.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: source + "-dlt", ErrorCode: kerr.PolicyViolation.Code}}
		return resp, nil, true
	})
	p := newPublisher(t, c.Brokers, kgo.Dialer(network.Dial))
	assertNoError(t, writeDeadLetter(t.Context(), p, source, nil))
	network.Refuse()
	assertNoError(t, callEnsure(t.Context(), p, source+"-dlt", source))
}

func TestPublishRecoversFromTopicDeletion(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	source, p := c.NewTopic(3), newPublisher(t, c.Brokers)
	dlt := source + "-dlt"
	assertNoError(t, writeDeadLetter(t.Context(), p, source, nil))

	c.DeleteTopic(dlt)
	assertError(t, writeDeadLetter(t.Context(), p, source, nil), kerr.UnknownTopicOrPartition, dlt)
	assertNoError(t, writeDeadLetter(t.Context(), p, source, nil))
	c.Read(dlt, 1)

	c.DeleteTopic(dlt)
	c.CreateTopic(dlt, 1)
	var g errgroup.Group
	for range 10 {
		g.Go(func() error { return writeDeadLetter(t.Context(), p, source, nil) })
	}
	assertNoError(t, g.Wait())
	c.Read(dlt, 10)
}

func TestExpiredContextFailsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, network := c.NewTopic(1), kafkatest.NewNetwork(t)
	p := newPublisher(t, c.Brokers, kgo.Dialer(network.Dial))
	assertNoError(t, p.Publish(t.Context(), record.Message{Topic: topic}))

	network.BlackHole()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assertError(t, p.Publish(ctx, record.Message{Topic: topic}), context.DeadlineExceeded, topic)
	resultWithoutTimeout := make(chan error, 1)
	go func() { resultWithoutTimeout <- p.Publish(t.Context(), record.Message{Topic: topic}) }()
	ctx, cancel = context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assertError(t, callEnsure(ctx, p, topic+"-dlt", topic), context.DeadlineExceeded, topic)
	network.CloseConnections()
	network.Restore()
	assertNoError(t, kafkatest.ReceiveValue(t, "the write without a timeout", resultWithoutTimeout))
}

func TestOutageReturnsErrUnreachable(t *testing.T) {
	t.Parallel()
	p := newPublisher(t, []string{reserveClosedPort(t)}, kgo.RecordDeliveryTimeout(time.Second), kgo.RequestRetries(1))
	assertError(t, p.Publish(t.Context(), record.Message{Topic: "a"}), record.ErrUnreachable, "refused")
	assertError(t, callEnsure(t.Context(), p, "a", "b"), record.ErrUnreachable, "refused")
}

func TestCloseFailsPendingCalls(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewFake(t)
	topic, p, arrived := c.NewTopic(1), newPublisher(t, c.Brokers), make(chan struct{})
	c.Fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		close(arrived)
		return nil, nil, true
	})
	done := make(chan error, 1)
	go func() { done <- p.Publish(t.Context(), record.Message{Topic: topic}) }()
	kafkatest.ReceiveValue(t, "the write", arrived)
	p.Close()
	assertError(t, kafkatest.ReceiveValue(t, "Publish", done), record.ErrClosed, topic)
}

func TestPublisherUnderACLs(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	user, password := c.NewUser()
	p := newPublisher(t, c.SecureBrokers, kgo.DialTLSConfig(c.TLS), kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	source, other := c.NewTopic(3), c.NewTopic(1)
	c.CreateTopic(other+"-dlt", 1)

	assertError(t, writeDeadLetter(t.Context(), p, other, nil), record.ErrAuthorization, "grant Write")
	assertError(t, p.Publish(t.Context(), record.Message{Topic: other + "-dlt"}), record.ErrAuthorization, "grant Write")
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, other+"-dlt", kmsg.ACLOperationWrite)
	assertNoError(t, writeDeadLetter(t.Context(), p, other, nil))

	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, source, kmsg.ACLOperationWrite)
	assertError(t, writeDeadLetter(t.Context(), p, source, nil), record.ErrAuthorization, "grant Create")
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, source, kmsg.ACLOperationCreate)
	assertNoError(t, writeDeadLetter(t.Context(), p, source, generateRandomBytes(2<<20))) // with no DescribeConfigs
	if n := len(c.EndOffsets(source + "-dlt")); n != 3 {
		t.Errorf("%d partitions, expected 3", n)
	}
}

func callEnsure(ctx context.Context, p source.Publisher, name, sourceTopic string) error {
	_, err := p.Ensure(ctx, source.TopicSpec{Name: name, Source: sourceTopic})
	return err
}

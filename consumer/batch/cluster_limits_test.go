package batch_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

// runWithClientOptions runs the job with the handler h on clients that have opts.
func (f *fixture) runWithClientOptions(h listener.Batch[int], opts ...kgo.Opt) error {
	f.t.Helper()
	job, err := factory.NewConsumer(factory.Config{Brokers: f.Brokers, Logger: f.log, Options: opts}).Job(f.config)
	f.requireNoError(err)
	return batch.Run(f.newContext(), job, h, fastOptions)
}

func (f *fixture) createStateTopic() { f.CreateTopic(f.config.StateTopic, 1, "cleanup.policy=compact") }

func TestThrottleTimeDoesNotCountTowardsStartTimeout(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		if f.Fake == nil {
			f.t.Skip("needs the embedded broker")
		}
		f.fillTopic(1, 5)
		f.Fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			response := request.ResponseKind().(*kmsg.FetchResponse)
			response.ThrottleMillis = int32((12500 * time.Millisecond).Milliseconds())
			return response, nil, true
		})
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(5)...)
	}, "kafka")
}

func TestJobUnderFetchQuota(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		if f.Fake != nil {
			f.t.Skip("needs Apache Kafka")
		}
		f.fillTopic(2, 100)
		f.createStateTopic()
		random, otherState := rand.NewChaCha8([32]byte{}), make([]byte, 10_000)
		for range 120 {
			_, _ = random.Read(otherState)
			f.Produce(&kgo.Record{Topic: f.config.StateTopic, Key: []byte(f.Name()), Value: otherState})
		}
		clientID := f.Name()
		f.SetClientQuota(clientID, "consumer_byte_rate", 50_000)
		core, logs := observer.New(zap.WarnLevel)
		f.log = zap.New(core)
		f.requireNoError(f.runWithClientOptions(f.writeRecords, kgo.ClientID(clientID)))
		f.assertWritten(listNumbersBelow(100)...)
		if logs.FilterMessage(string(listener.Throttled)).Len() == 0 {
			f.t.Errorf("no warning names the quota: %v", logs.All())
		}
	}, "kafka")
}

func TestStateTopicObeysDecompressionLimit(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		f.createStateTopic()
		f.Produce(&kgo.Record{Topic: f.config.StateTopic, Key: []byte("other"), Value: make([]byte, 900<<10)})
		err := f.runWithClientOptions(f.writeRecords, kgo.MaxDecompressBatchBytes(512<<10), kgo.ProducerBatchMaxBytes(512<<10))
		f.assertError(err, batch.ErrState)
		if _, isTooLarge := errors.AsType[*kgo.ErrDecompressTooLarge](err); !isTooLarge {
			f.t.Errorf("expected ErrDecompressTooLarge, actual %v", err)
		}
	}, "kafka")
}

func TestDeadLetterTopicNameIsValidatedOnlyIfRecordsMayBeSkipped(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.topic = (f.Name() + strings.Repeat("x", 249))[:249]
		f.CreateTopic(f.topic, 1)
		f.FillTopic(f.topic, 5)
		f.config.Topics, f.config.SkipLimit = []string{f.topic}, 1
		f.assertError(f.runJob(f.writeRecords), listener.ErrConfig)
		f.config.Assign = func(listener.TopicPartition) bool { return true }
		f.assertError(f.runJob(f.writeRecords), listener.ErrConfig)
		f.assertError(f.runJob(f.writeRecords, listener.DeadLetterTopic(func(string) string { return "a:b" })), listener.ErrConfig)
		f.config.SkipLimit = 0
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(5)...)
	}, "sqlite")
}

func TestCreatedTopicsKeepTheirRecords(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.topic = f.NewTopic(1, "retention.ms=-1")
		f.FillTopic(f.topic, 3)
		f.config.Topics, f.config.SkipLimit = []string{f.topic}, 1
		f.requireNoError(f.runJob(f.newFailingHandler(1)))
		for topic, expected := range map[string]string{f.config.StateTopic: "cleanup.policy=compact", f.topic + "-dlt": "retention.ms=-1"} {
			described, err := f.Admin.DescribeTopicConfigs(f.newContext(), topic)
			f.requireNoError(err)
			if !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key+"="+c.MaybeValue() == expected }) {
				f.t.Errorf("topic %s lacks %s", topic, expected)
			}
		}
	}, "kafka")
}

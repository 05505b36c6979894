package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// deadLetterAll runs a listener of listenerType until it has dead-lettered recordCount records of topic.
func (f fixture) deadLetterAll(listenerType, topic string, recordCount int64) {
	f.t.Helper()
	cluster := factory.Config{Brokers: f.Brokers, Logger: zap.NewNop()}
	reject := listener.Func[[]byte](func(context.Context, *listener.Raw) error { return ack.Permanent(errors.New("rejected")) })
	stopWhenDone := listener.OnEvent(func(e listener.Event) {
		if e.Kind == listener.DeadLettered && e.Container.Status().Totals.DeadLetters == recordCount {
			e.Container.Stop()
		}
	})
	config := consumer.Config{Group: f.NewGroup(), Topics: []string{topic}}
	if listenerType == "kafkago" {
		config.Engine = kafkago.Engine{}
	}
	container, err := factory.NewConsumer(cluster).Container(config, reject, stopWhenDone)
	if listenerType == "share" {
		container, err = factory.NewShare(cluster).Container(share.Config{Group: config.Group, Topics: config.Topics}, reject, stopWhenDone)
	}
	f.requireNoError(err)
	ctx, cancel := context.WithTimeout(f.t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	f.requireNoError(errors.Join(container.Run(ctx), ctx.Err()))
}

func summarizeRecords(records []*kgo.Record) (summaries []string) {
	for _, r := range records {
		headers := slices.DeleteFunc(slices.Clone(r.Headers), func(h kgo.RecordHeader) bool { return h.Key == deadletter.ReplayHeader })
		summaries = append(summaries, fmt.Sprintf("partition=%d key=%q null=%t value=%.4x null=%t headers=%v",
			r.Partition, r.Key, r.Key == nil, sha256.Sum256(r.Value), r.Value == nil, headers))
	}
	slices.Sort(summaries)
	return summaries
}

func TestReplayRestoresRecordsFromACompactedTopic(t *testing.T) {
	t.Parallel()
	largeValue := generateRandomBytes(2 << 20)
	for name, records := range map[string][]kgo.Record{
		"2 MB":       {{Partition: 3, Key: []byte("k"), Value: largeValue}},
		"null key":   {{Value: []byte("keyless"), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("1")}}}, {}},
		"shared key": {{Key: []byte("k"), Value: []byte("first")}, {Key: []byte("k"), Value: []byte("second")}, {Key: []byte("k")}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			originals := map[string][]*kgo.Record{}
			for _, listenerType := range []string{"share", "consumer", "kafkago"} {
				topic := f.NewTopic(4, "max.message.bytes=3000000")
				f.CreateTopic(topic+"-dlt", 3, "cleanup.policy=compact", "max.message.bytes=1000000")
				for _, record := range records {
					record.Topic = topic
					originals[topic] = append(originals[topic], &record)
				}
				f.requireNoError(f.NewClient(kgo.ProducerBatchMaxBytes(3_000_000)).ProduceSync(t.Context(), originals[topic]...).FirstErr())
				f.deadLetterAll(listenerType, topic, int64(len(records)))
			}
			for topic, expected := range originals {
				f.CompactTopic(topic + "-dlt")
				f.requireSuccess("dlt", "replay", topic+"-dlt", "--journal", topic+"-dlt-journal", "--to-topic")
				actual := summarizeRecords(f.Read(topic, 0))
				if !slices.Equal(actual, summarizeRecords(slices.Concat(expected, expected))) {
					t.Errorf("after the replay the topic has %q, expected each of %q twice", actual, summarizeRecords(expected))
				}
			}
		})
	}
}

func TestReplayFailsForAnIncompleteDeadLetter(t *testing.T) {
	f := newDeadLetterFixture(t)
	large := f.buildDeadLetter(string(generateRandomBytes(5000)), "g", "large")
	f.writeDeadLetters(time.Now(), deadletter.Split(large, 2000)[2])
	f.assertFailure("incomplete", f.buildReplayArgs()...)

	// A retried write leaves a complete copy beside the part.
	f.writeDeadLetters(time.Now(), deadletter.Split(large, 2000)...)
	f.assertReplayWrites([]string{string(large.Value)})
}

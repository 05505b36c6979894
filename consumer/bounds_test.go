package consumer_test

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

func (f *fixture) startBoundedMember(config consumer.Config, bounds engine.Bounds, h handler) *member {
	src, err := consumer.NewSource(config, engine.Cluster{Options: []kgo.Opt{kgo.SeedBrokers(f.Brokers...)}}, &bounds)
	if err != nil {
		f.t.Fatal(err)
	}
	c, err := listener.New(source.Wiring{Source: src, Publisher: src.Publisher(), Logger: zap.NewNop()}, listener.Func[[]byte](h))
	if err != nil {
		f.t.Fatal(err)
	}
	m := &member{Container: c, t: f.t}
	m.startRun()
	return m
}

func TestBoundsFinishEveryPartition(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(3) // a trailing marker, records past the bound, and none
		f.BeginTransaction(kafkatest.NewRecords(topic, "a")...).Commit()
		f.fillPartition(topic, 1, 2, nil)
		ends := f.EndOffsets(topic)
		f.fillPartition(topic, 1, 5, nil)
		reached, finished, handled := make(chan int32, 3), make(chan int32, 3), make(chan string, 10)
		m := f.startBoundedMember(f.newConfig(topic), engine.Bounds{
			End:      func(tp listener.TopicPartition) int64 { return ends[tp.Partition] },
			Reached:  func(tp listener.TopicPartition) { reached <- tp.Partition },
			Finished: func(tp listener.TopicPartition) { finished <- tp.Partition }, NoCommits: true,
		}, func(_ context.Context, rec *listener.Raw) error { handled <- string(rec.Value); return nil })
		for range 3 {
			kafkatest.ReceiveValue(t, "a partition to finish", finished)
		}
		if len(reached) != 3 || len(handled) != 3 {
			t.Fatalf("%d partitions reached, %d records handled", len(reached), len(handled))
		}
		m.Stop()
		if err := m.waitForResult(); err != nil || len(f.CommittedOffsets(f.group, topic)) > 0 {
			t.Errorf("error %v, commits %v", err, f.CommittedOffsets(f.group, topic))
		}
	})
}

func TestBoundsFailOnDeletedRange(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 5)
		f.deleteRecordsBefore(topic, 3)
		config := f.newConfig(topic)
		config.Start = consumer.AtOffset(1)
		m := f.startBoundedMember(config, engine.Bounds{End: func(listener.TopicPartition) int64 { return 5 }}, acceptAll)
		if err := m.waitForResult(); !errors.Is(err, consumer.ErrOutOfRange) {
			t.Errorf("actual %v", err)
		}
	})
}

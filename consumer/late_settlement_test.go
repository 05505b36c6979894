package consumer_test

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// holdingSink is a container whose handlers have run every record, and settle none.
type holdingSink struct {
	source.Sink
	chunks chan *source.Chunk
}

func (s holdingSink) Deliver(chunks ...*source.Chunk) {
	for _, chunk := range chunks {
		s.chunks <- chunk
	}
}

func (holdingSink) HasShortQueue() bool                                { return true }
func (holdingSink) HasWaitingRecords() bool                            { return true }
func (holdingSink) CountIdleHandlers() int                             { return 0 }
func (holdingSink) RecordsPerCall() int                                { return 1 }
func (holdingSink) ListWatchedTopics([]string) []string                { return nil }
func (holdingSink) ObserveWatchedTopics([]string)                      {}
func (holdingSink) Revoke(context.Context, ...listener.TopicPartition) {}
func (holdingSink) Emit(monitor.Event)                                 {}
func (holdingSink) Report(monitor.Problem)                             {}
func (holdingSink) Count(monitor.Totals)                               {}
func (holdingSink) SetLag(listener.TopicPartition, int64)              {}
func (holdingSink) Logger() *zap.Logger                                { return zap.NewNop() }

func TestPartitionOrderAllowsLateAndUnorderedSettlement(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		const recordCount = 10_000
		topic := f.NewTopic(1)
		f.fillInBatches(topic, recordCount)
		config := f.newConfig(topic)
		src, err := consumer.NewSource(config, engine.Cluster{Options: []kgo.Opt{kgo.SeedBrokers(f.Brokers...)}, Logger: zap.NewNop()}, nil)
		if err != nil {
			t.Fatal(err)
		}
		sink := holdingSink{chunks: make(chan *source.Chunk, recordCount)}
		feed, err := src.Open(t.Context(), sink)
		if err != nil {
			t.Fatal(err)
		}
		var chunks []*source.Chunk
		for count := 0; count < recordCount; {
			chunk := kafkatest.ReceiveValue(t, "records beyond the unsettled ones", sink.chunks)
			chunks, count = append(chunks, chunk), count+len(chunk.Records)
			if chunk.TopicID == [16]byte{} || chunk.Window < recordCount/2 || chunk.Window > 50_000 { // half of MaxInFlight
				t.Errorf("TopicID is %x and Window %d", chunk.TopicID, chunk.Window)
			}
		}
		var unfinished []int64 // more than uncompressed commit metadata can list
		for _, chunk := range chunks {
			for i, r := range chunk.Records {
				if r.Offset%2 == 0 {
					unfinished = append(unfinished, r.Offset)
				} else {
					chunk.Claim.Settle(i, i+1, ack.Accept)
				}
			}
		}
		feed.Stop(t.Context())
		if err := feed.Close(t.Context()); err != nil {
			t.Fatal(err)
		}

		next := f.startMember(config, nil)
		f.WaitCommitted(config.Group, topic)
		assertEqual(t, "offsets", collectOffsets(next.handledRecords()), unfinished...)
	})
}

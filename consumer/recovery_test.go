package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestCheckpointPastTheEndOfTheLogSkipsNothing(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		f.commitOffset(topic, 0, 1, "hark1:1::5") // from when the log was longer
		m := f.startMember(f.newConfig(topic), nil)
		m.waitForRecords(1)
		f.FillTopic(topic, 3)
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "offsets", collectOffsets(m.handledRecords()), 1, 2, 3, 4, 5)
	})
}

func TestOutOfRangeOffsetResetsEvenIfLogHasGrown(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 5)
		f.commitOffset(topic, 0, 3, "")
		f.interceptFetchOnce(3, func(_ *kmsg.FetchRequest, p *kmsg.FetchResponseTopicPartition) {
			p.ErrorCode = kerr.OffsetOutOfRange.Code // the log had two records then
		})
		m := f.startMember(f.newConfig(topic), nil)
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "offsets", collectOffsets(m.handledRecords()), 0, 1, 2, 3, 4)
	})
}

func TestCommitEachRecordWithInheritedPendingOffsets(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 10)
		f.commitOffset(topic, 0, 0, "hark1:0:AQEBAQEB:9")
		config := f.newConfig(topic)
		config.CommitEachRecord = true
		if f.Fake != nil { // nor may they wait for metadata that is never stored
			f.interceptCommits(func(p kmsg.OffsetCommitRequestTopicPartition) *kerr.Error {
				if *p.Metadata == "" {
					return nil
				}
				return kerr.OffsetMetadataTooLarge
			})
		}
		m := f.startMember(config, func(_ context.Context, rec *listener.Raw) error {
			if at := f.CommittedOffsets(f.group, topic)[0]; at != rec.Offset {
				t.Errorf("%v ran with the commit at %d", rec, at)
			}
			return nil
		})
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "offsets", collectOffsets(m.handledRecords()), 0, 1, 2, 3, 4, 5, 6, 9)
	})
}

func TestStopWithBlockedCallback(t *testing.T) {
	t.Parallel()
	type partitions = []listener.TopicPartition
	for name, set := range map[string]func(*consumer.Config, func()){
		"OnAssigned": func(c *consumer.Config, block func()) { c.OnAssigned = func(context.Context, partitions) { block() } },
		"StartAt": func(c *consumer.Config, block func()) {
			c.StartAt = func(context.Context, partitions) (map[listener.TopicPartition]consumer.Position, error) {
				block()
				return nil, nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
				config := f.newConfig(f.NewTopic(1))
				entered := make(chan struct{})
				enter := sync.OnceFunc(func() { close(entered) })
				set(&config, func() { enter(); <-t.Context().Done() })
				m := f.startMember(config, nil)
				kafkatest.ReceiveValue(t, name, entered)
				m.stopAndWait()
			})
		})
	}
}

func TestStaleLeaderMetadataDoesNotRewindPartition(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		config := f.newConfig(topic)
		config.RefreshInterval = 50 * time.Millisecond
		metadataRequest := kmsg.NewPtrMetadataRequest()
		metadataRequest.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
		stale, err := metadataRequest.RequestWith(t.Context(), f.Client)
		if err != nil {
			t.Fatal(err)
		}
		former := f.Fake.LeaderFor(topic, 0)
		if err := f.Fake.MoveTopicPartition(topic, 0, (former+1)%3); err != nil {
			t.Fatal(err)
		}
		f.FillTopic(topic, 10)
		m := f.startMember(config, nil)
		f.WaitCommitted(f.group, topic)

		f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Nodes: []int32{former}, Err: kerr.OffsetOutOfRange, Count: -1})
		var staleResponseCount atomic.Int32
		f.Fake.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			if f.Fake.KeepControl(); staleResponseCount.Add(1) > 20 {
				return nil, nil, false
			}
			resp := *stale
			resp.Version = req.GetVersion()
			return &resp, nil, true
		})
		kafkatest.WaitUntil(t, "the stale responses to end", func() bool { return staleResponseCount.Load() > 20 })
		f.FillTopic(topic, 10)
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, 20, m)
	})
}

func TestRecreatedTopicIsReadFromEarliest(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 10)
		config := f.newConfig(topic)
		config.Order = consumer.Unordered
		previous := make(chan struct{})
		m := f.startMember(config, func(ctx context.Context, rec *listener.Raw) error {
			if string(rec.Value) == "5" {
				return waitForSignal(ctx, previous)
			}
			return nil
		})
		f.WaitCommittedAt(f.group, topic, 0, 5)
		f.DeleteTopic(topic)
		f.CreateTopic(topic, 2)
		close(previous) // the old topic's commit would now move to 10
		for i := range 12 {
			f.Produce(&kgo.Record{Topic: topic, Partition: int32(i / 11), Value: fmt.Append(nil, "new", i)})
		}
		kafkatest.WaitUntil(t, "all of the new topic", func() bool {
			newValues := map[string]bool{}
			for _, v := range collectValues(m.handledRecords()) {
				if strings.HasPrefix(v, "new") {
					newValues[v] = true
				}
			}
			return len(newValues) == 12
		})
		f.WaitCommitted(f.group, topic)
	})
}

func TestOffsetsOutOfRange(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.fillPartition(topic, 0, 10, nil)
		f.fillPartition(topic, 1, 2, nil)
		f.commitOffset(topic, 0, 2, "")
		f.commitOffset(topic, 1, 99, "")
		f.deleteRecordsBefore(topic, 7)
		m := f.startMember(f.newConfig(topic), nil)
		e := m.waitForEvent(listener.Skipped)
		if e.Count != 5 || !errors.Is(e.Err, consumer.ErrOutOfRange) || !strings.Contains(e.Err.Error(), topic+"/0") || !strings.Contains(e.Err.Error(), "2 to 6") {
			t.Errorf("event: %d, %v", e.Count, e.Err)
		}
		assertEqual(t, "values", sortValues(collectValues(m.waitForRecords(5))), "0", "1", "7", "8", "9")
	})
}

func (f *fixture) deleteRecordsBefore(topic string, offset int64) {
	f.t.Helper()
	var o kadm.Offsets
	o.AddOffset(topic, 0, offset, -1)
	resp, err := f.Admin.DeleteRecords(f.t.Context(), o)
	if err = errors.Join(err, resp.Error()); err != nil {
		f.t.Fatal(err)
	}
}

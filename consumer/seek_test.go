package consumer_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestSeek(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 5)
		m := f.buildMember(f.newConfig(topic), nil)
		seek := func(to consumer.Position, tps ...listener.TopicPartition) error {
			return consumer.Seek(t.Context(), m.Container, to, tps...)
		}
		if err := seek(consumer.Earliest()); !errors.Is(err, consumer.ErrNotAssigned) {
			t.Errorf("before Run: %v", err)
		}
		m.startRun()
		n := len(m.waitForRecords(5))
		for to, expected := range map[consumer.Position][]int64{
			consumer.AtOffset(3):                        {3, 4},
			consumer.Earliest():                         {0, 1, 2, 3, 4},
			consumer.AtTime(time.Now().Add(-time.Hour)): {0, 1, 2, 3, 4},
		} {
			if err := seek(to); err != nil {
				t.Fatal(err)
			}
			assertEqual(t, to.String(), collectOffsets(m.waitForRecords(n + len(expected))[n:]), expected...)
			n += len(expected)
		}

		m.Pause()
		f.FillTopic(topic, 5)
		kafkatest.WaitUntil(t, "queued records", func() bool { return m.Status().InFlight == 5 })
		if err := seek(consumer.Latest(), listener.TopicPartition{Topic: topic}); err != nil {
			t.Fatal(err)
		}
		m.Resume()
		f.WaitCommitted(f.group, topic)
		f.FillTopic(topic, 1)
		assertEqual(t, "after the end", collectOffsets(m.waitForRecords(n + 1)[n:]), 10)

		for _, offset := range []int64{-1, 12} {
			if err := seek(consumer.AtOffset(offset)); !errors.Is(err, consumer.ErrOutOfRange) {
				t.Errorf("offset %d: %v", offset, err)
			}
		}
		if err := seek(consumer.Earliest(), listener.TopicPartition{Topic: topic, Partition: 1}); !errors.Is(err, consumer.ErrNotAssigned) {
			t.Errorf("another partition: %v", err)
		}
	})
}

func TestSeekFromACallbackAndAHandler(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 10)
		var m *member
		config := f.newConfig(topic)
		config.OnAssigned = func(ctx context.Context, tps []listener.TopicPartition) {
			if err := consumer.Seek(ctx, m.Container, consumer.AtOffset(2), tps...); err != nil {
				t.Error(err)
			}
		}
		var hasSeeked atomic.Bool
		m = f.buildMember(config, func(ctx context.Context, rec *listener.Raw) error {
			if rec.Offset == 4 && !hasSeeked.Swap(true) {
				if err := consumer.Seek(ctx, m.Container, consumer.AtOffset(8)); err != nil {
					t.Error(err)
				}
				return ack.Permanent(errors.New("this must not be dead-lettered"))
			}
			return nil
		})
		m.startRun()
		f.WaitCommitted(f.group, topic)
		m.stopAndWait()
		assertEqual(t, "offsets", collectOffsets(m.handledRecords()), 2, 3, 8, 9)
		if f.TopicExists(topic + "-dlt") {
			t.Error("the interrupted record was dead-lettered")
		}
	})
}

func TestPolling(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
		defer cancel()
		assertNoError := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		topic := f.NewTopic(1)
		f.FillTopic(topic, 4)
		config := f.newConfig(topic)
		config.CommitInterval = time.Hour
		c, err := f.newFactory(nil).Consumer(ctx, config)
		assertNoError(err)
		defer c.Close(ctx)
		poll := func(n int) (all []listener.Delivery) {
			for len(all) < n {
				deliveries, err := c.Poll(ctx, n-len(all))
				assertNoError(err)
				all = append(all, deliveries...)
			}
			return all
		}

		first := poll(4)
		assertEqual(t, "assignment", c.Assignment(), listener.TopicPartition{Topic: topic})
		assertNoError(first[0].Accept())
		assertNoError(first[2].Accept())
		assertNoError(first[2].Confirm(ctx))
		if actual := f.fetchCommitMetadata(topic); actual != "hark1:1::3" && actual != "hark3:1::hark1:1::3" {
			t.Errorf("confirmed with metadata %q", actual)
		}

		assertNoError(c.Seek(ctx, consumer.AtOffset(2)))
		if err := first[1].Accept(); !errors.Is(err, ack.ErrLost) {
			t.Errorf("accepting a record from before a seek: %v", err)
		}
		second := poll(2)
		assertEqual(t, "after the seek", []int64{second[0].Offset, second[1].Offset}, 2, 3)
		assertNoError(second[0].Accept())
		assertNoError(c.Close(ctx))
		if actual := f.CommittedOffsets(f.group, topic)[0]; actual != 3 {
			t.Errorf("committed %d, expected 3", actual)
		}
		if _, err := c.Poll(ctx, 1); !errors.Is(err, listener.ErrClosed) {
			t.Errorf("polling after Close: %v", err)
		}
	})
}

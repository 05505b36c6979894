package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// orderChecker checks, across members, that the records of each ordering key are
// handled once, one at a time and in order.
type orderChecker struct {
	t           *testing.T
	orderingKey func(*listener.Raw) string // nil when there is no order

	mu          sync.Mutex
	isRunning   map[string]bool
	lastOffsets map[string]int64
}

func (l *orderChecker) handleRecord(_ context.Context, rec *listener.Raw) error {
	if l.orderingKey != nil {
		orderingKey := l.orderingKey(rec)
		l.mu.Lock()
		if last, seen := l.lastOffsets[orderingKey]; l.isRunning[orderingKey] || seen && last >= rec.Offset {
			l.t.Errorf("%v ran after offset %d of its ordering key, concurrently: %t", rec, last, l.isRunning[orderingKey])
		}
		l.isRunning[orderingKey], l.lastOffsets[orderingKey] = true, rec.Offset
		l.mu.Unlock()
		defer func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.isRunning[orderingKey] = false
		}()
	}
	if rec.Offset%16 == 0 { // uneven work, so that records finish out of order
		time.Sleep(rand.N(20 * time.Millisecond))
	}
	return nil
}

func TestSixMembersJoinAndLeaveUnderLoad(t *testing.T) {
	t.Parallel()
	byKey := func(rec *listener.Raw) string { return string(rec.Key) }
	for name, c := range map[string]struct {
		order       consumer.Order
		balance     consumer.Balance
		orderingKey func(*listener.Raw) string
	}{
		"partition":   {consumer.ByPartition, "", func(rec *listener.Raw) string { return fmt.Sprint(rec.Partition) }},
		"key":         {consumer.ByKey, "", byKey},
		"unordered":   {consumer.Unordered, "", nil},
		"range":       {consumer.ByKey, consumer.Range, byKey},
		"round-robin": {consumer.ByKey, consumer.RoundRobin, byKey},
		"server-side": {consumer.ByKey, consumer.ServerSide, byKey},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEngines(t, func(t *testing.T, f *fixture) {
				if c.balance == consumer.ServerSide && f.engine != nil {
					t.Skip("kafka-go has no server-side balancing")
				}
				topic := f.NewTopic(6)
				config := f.newConfig(topic)
				config.Order, config.Balance, config.CommitInterval = c.order, c.balance, time.Hour
				l := &orderChecker{t: t, orderingKey: c.orderingKey, isRunning: map[string]bool{}, lastOffsets: map[string]int64{}}
				written := 0
				load := func() {
					var records []*kgo.Record
					for range 300 {
						key := written % 48
						records = append(records, &kgo.Record{Topic: topic, Partition: int32(key % 6), Key: fmt.Append(nil, key)})
						written++
					}
					f.Produce(records...)
				}
				var members []*member
				waitUnderLoad := func(description string, done func() bool) {
					kafkatest.WaitUntil(t, description, func() bool {
						handled := 0
						for _, m := range members {
							handled += int(m.Status().Totals.Accepted)
						}
						if written-handled < 1500 {
							load()
						}
						return done()
					})
				}
				for range 6 {
					m := f.startMember(config, l.handleRecord, listener.Concurrency(4))
					members = append(members, m)
					waitUnderLoad("the new member to work", func() bool { return m.Status().Totals.Accepted > 0 })
				}
				for _, m := range members[:5] {
					m.Stop()
					waitUnderLoad("the member to stop", func() bool { return m.Status().State == listener.StateStopped })
				}
				kafkatest.WaitUntil(t, "every record", func() bool {
					handled := int64(0)
					for _, m := range members {
						handled += m.Status().Totals.Accepted
					}
					return handled >= int64(written)
				})
				members[5].stopAndWait()
				assertHandledOnce(t, written, members...)
				f.WaitCommitted(f.group, topic)
			})
		})
	}
}

// shortSessionConfig has a session short enough to wait for.
func (f *fixture) shortSessionConfig(topic string) consumer.Config {
	config := f.newConfig(topic)
	config.Order, config.SessionTimeout = consumer.Unordered, 6*time.Second
	return config
}

func TestEvictedMemberNeitherCommitsNorDeadLetters(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 10)
		config := f.shortSessionConfig(topic)
		lost := make(chan []listener.TopicPartition, 1)
		config.OnLost = func(_ context.Context, tps []listener.TopicPartition) { lost <- tps }
		finish := make(chan struct{})
		previous := f.startMember(config, func(_ context.Context, rec *listener.Raw) error {
			if rec.Offset == 3 {
				<-finish
				return ack.Permanent(errors.New("too late"))
			}
			return nil
		})
		previous.waitForRecords(9)
		kafkatest.WaitUntil(t, "a commit of all but 3", func() bool { return f.fetchCommitMetadata(topic) == "hark1:3::10" })
		previous.network.Refuse() // the coordinator cannot tell this from a crash

		successor := f.startMember(f.shortSessionConfig(topic), nil)
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "delivered again", collectOffsets(successor.handledRecords()), 3)

		previous.network.Restore()
		assertEqual(t, "lost", kafkatest.ReceiveValue(t, "OnLost", lost), listener.TopicPartition{Topic: topic})
		previous.waitForEvent(listener.Lost)
		close(finish)
		previous.waitUntilHealthy()
		previous.stopAndWait()
		if actual := f.CommittedOffsets(f.group, topic)[0]; actual != 10 || f.CountRecords(topic+"-dlt") > 0 {
			t.Errorf("committed %d, with %d dead letters", actual, f.CountRecords(topic+"-dlt"))
		}
	})
}

// fetchCommitMetadata returns the commit metadata of partition 0.
func (f *fixture) fetchCommitMetadata(topic string) string {
	committed, _ := f.Admin.FetchOffsets(f.t.Context(), f.group)
	o, _ := committed.Lookup(topic, 0)
	return o.Metadata
}

func TestRevocationDropsBufferedRecords(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 200)
		config := f.newConfig(topic)
		config.CommitInterval = time.Hour
		var previous *member
		previous = f.buildMember(config, func(_ context.Context, rec *listener.Raw) error {
			if rec.Offset == 9 {
				return previous.PausePartitions(listener.TopicPartition{Topic: topic, Partition: rec.Partition})
			}
			return nil
		})
		previous.startRun()
		previous.waitForRecords(20)
		successor := f.startMember(config, nil)
		moved := successor.waitForAssignment(1)[0]
		if first := successor.waitForRecords(90)[0]; first.Offset != 10 {
			t.Errorf("the new owner began at %v", &first)
		}
		if err := previous.ResumePartitions(moved, listener.TopicPartition{Topic: topic, Partition: 1 - moved.Partition}); err != nil {
			t.Fatal(err)
		}
		previous.waitForRecords(110)
		previous.stopAndWait()
		successor.stopAndWait()
		assertHandledOnce(t, 200, previous, successor)
	})
}

func TestRevocationDoesNotWaitForBackoff(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 2)
		config := f.newConfig(topic)
		config.RebalanceTimeout = time.Hour
		previous := f.startMember(config, func(context.Context, *listener.Raw) error { return ack.RetryAfter(errors.New("later"), time.Hour) },
			listener.DrainTimeout(time.Hour), listener.TimeLimit(2*time.Hour))
		kafkatest.WaitUntil(t, "two backoffs", func() bool { return len(previous.findEvents(listener.Retrying)) == 2 })
		f.startMember(config, nil).waitForRecords(1)
	})
}

func TestRevocationWithPartialBatches(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 10)
		batching, err := f.newFactory(nil).Container(f.newConfig(topic), listener.Batch[[]byte](func(context.Context, []*listener.Raw) error {
			return errors.New("a batch of 10 is not full")
		}), listener.BatchLimits(100, 1<<20, time.Hour))
		if err != nil {
			t.Fatal(err)
		}
		previous := &member{Container: batching, t: t}
		previous.startRun()
		kafkatest.WaitUntil(t, "a half-full batch", func() bool { return previous.Status().InFlight == 10 })
		successor := f.startMember(f.newConfig(topic), nil)
		successor.waitForRecords(5)
		previous.Stop()
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, 10, successor)
	})
}

func TestPartitionWithFullBufferResumesWhenReassigned(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 400)
		config := f.newConfig(topic)
		config.MaxInFlight, config.MaxBufferedBytes = 8, 4096
		paused := func() *member {
			m := f.buildMember(config, nil)
			m.Pause()
			m.startRun()
			kafkatest.WaitUntil(t, "a full buffer", func() bool { return m.Status().InFlight > 0 })
			return m
		}
		m := paused()
		paused().stopAndWait()
		m.waitForAssignment(2)
		m.Resume()
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, 400, m)
	})
}

func TestStopFromBlockedHandler(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 5)
		config := f.newConfig(topic)
		config.CommitInterval = time.Hour
		var m *member
		m = f.buildMember(config, func(_ context.Context, rec *listener.Raw) error {
			if rec.Offset == 2 {
				m.Stop()
				<-t.Context().Done()
			}
			return nil
		}, listener.DrainTimeout(50*time.Millisecond))
		m.startRun()
		if err := m.waitForResult(); err != nil {
			t.Fatal(err)
		}
		if actual := f.CommittedOffsets(f.group, topic)[0]; actual != 2 {
			t.Errorf("committed %d, expected 2", actual)
		}
	})
}

func TestDrainMayExceedSessionTimeout(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 2)
		config := f.shortSessionConfig(topic)
		slow := config
		var once sync.Once
		slow.OnRevoked = func(context.Context, []listener.TopicPartition) {
			once.Do(func() { time.Sleep(config.SessionTimeout + time.Second) }) // the test needs this duration
		}
		slow.CommitInterval = time.Hour
		previous := f.startMember(slow, nil)
		previous.waitForRecords(2)
		successor := f.startMember(config, nil)
		successor.waitForAssignment(1)
		previous.stopAndWait()
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, 2, previous, successor)
		if lost := previous.findEvents(listener.Lost); len(lost) > 0 {
			t.Errorf("lost %v", lost[0].Partitions)
		}
	})
}

func TestCallbacksRunBeforeAndAfterHandlers(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 1)
		steps := make(chan string, 10)
		config := f.newConfig(topic)
		config.CommitInterval = time.Hour
		config.OnAssigned = func(_ context.Context, tps []listener.TopicPartition) { steps <- fmt.Sprint("assigned ", tps) }
		config.OnRevoked = func(_ context.Context, tps []listener.TopicPartition) {
			steps <- fmt.Sprint("revoked ", tps, " ", f.CommittedOffsets(f.group, topic))
		}
		m := f.startMember(config, func(context.Context, *listener.Raw) error { steps <- "handled"; return nil })
		m.waitForRecords(1)
		m.stopAndWait()
		assertEqual(t, "steps", []string{<-steps, <-steps, <-steps}, "assigned ["+topic+"/0]", "handled", "revoked ["+topic+"/0] map[0:0]")
		// The first commit is the crash marker, which precedes the handler.
		if s := m.Status().Totals; s.Commits != 2 || s.Rebalances == 0 || len(m.findEvents(listener.Assigned)) != 1 || len(m.findEvents(listener.Revoked)) != 1 {
			t.Errorf("totals %+v, events %v", s, m.events)
		}
	})
}

func TestStaticMemberRestartsWithNoRebalance(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		static := func(id string) consumer.Config {
			config := f.newConfig(topic)
			config.InstanceID, config.Balance = id, consumer.Range
			return config
		}
		a := f.startMember(static("a"), nil)
		a.waitForAssignment(2)
		b := f.startMember(static("b"), nil)
		owned := b.waitForAssignment(1)
		a.waitForAssignment(1)
		joinCount := a.Status().Totals.Rebalances
		b.stopAndWait()
		f.FillTopic(topic, 2)
		b.startRun()
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "partitions", b.waitForAssignment(1), owned...)
		if now := a.Status().Totals.Rebalances; now != joinCount {
			t.Errorf("the other member rejoined %d times", now-joinCount)
		}

		f.startMember(static("b"), nil)
		if err := b.waitForResult(); !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), "InstanceID") {
			t.Errorf("a member with a duplicate InstanceID returned %v", err)
		}
	})
}

func TestStaleAndForeignMetadataSkipsNothing(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(3)
		f.FillTopic(topic, 15)
		f.commitOffset(topic, 0, 1, "hark1:3::5") // an operator moved the offset back
		f.commitOffset(topic, 1, 1, "kgo-1234")
		f.commitOffset(topic, 2, 1, "hark1:1:Ag:5")
		m := f.startMember(f.newConfig(topic), nil)
		f.WaitCommitted(f.group, topic)
		actual := map[int32]string{}
		for _, rec := range m.handledRecords() {
			actual[rec.Partition] += strconv.FormatInt(rec.Offset, 10)
		}
		assertEqual(t, "offsets", []string{actual[0], actual[1], actual[2]}, "1234", "1234", "13")
	})
}

func TestCommitEachRecord(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 10)
		config := f.newConfig(topic)
		config.CommitInterval, config.CommitEachRecord = time.Hour, true
		var uncommittedCount atomic.Int32
		f.startMember(config, func(_ context.Context, rec *listener.Raw) error {
			if f.CommittedOffsets(f.group, topic)[0] != rec.Offset {
				uncommittedCount.Add(1)
			}
			return nil
		})
		f.WaitCommitted(f.group, topic)
		if n := uncommittedCount.Load(); n > 0 {
			t.Errorf("%d records ran before the one before them was committed", n)
		}
	})
}

package share_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func newFakeFixture(t *testing.T, partitions int, opts ...kfake.Opt) *fixture {
	t.Parallel()
	return newFixtureOn(t, kafkatest.NewFake(t, opts...), partitions)
}

func TestClosedConnectionCancelsItsHandlersAndLosesNoRecord(t *testing.T) {
	r := newFixture(t, 1)
	network := r.injectNetwork()
	r.SetLockDuration(r.cfg.Group, shortLockDuration) // kfake keeps the locks of a closed connection
	r.produceValues("held")
	h, ch := newPendingHandler()
	m := r.runMember(h)
	first := kafkatest.ReceiveValue(t, "the record", ch)
	network.CloseConnections()

	kafkatest.ReceiveValue(t, "the cancellation", first.ctx.Done())
	if err := first.Accept(); !errors.Is(err, ack.ErrLost) {
		t.Errorf("Accept after the disconnect: %v", err)
	}
	second := kafkatest.ReceiveValue(t, "the record again", ch)
	assertNoError(t, second.Accept())
	r.waitForZeroLag()
	if m.waitForEvent(listener.LockLost); second.Offset != first.Offset {
		t.Errorf("unexpected record %v", second.record)
	}
}

func TestOutageShowsInStatusAndEnds(t *testing.T) {
	r := newFixture(t, 2)
	network := r.injectNetwork()
	var handled valueCounter
	m := r.runMember(handled.newHandler())
	m.waitForEvent(listener.Assigned)
	network.Refuse()
	m.waitForProblem(listener.BrokerUnreachable, true)
	r.FillTopic(r.topic, 100)
	network.Restore()
	r.waitForZeroLag()
	handled.assertEachOnce(t, 100)
	kafkatest.WaitUntil(t, "no problems", func() bool { return len(m.Status().Problems) == 0 })
}

func TestStopReturnsWhenTheBrokerIsUnresponsive(t *testing.T) {
	r := newFixture(t, 1)
	network := r.injectNetwork()
	r.produceValues("held")
	h, ch := newPendingHandler()
	m := r.runMember(h, listener.DrainTimeout(time.Second))
	p := kafkatest.ReceiveValue(t, "the record", ch)
	network.BlackHole()
	assertNoError(t, p.Accept())
	m.stopAndWait()
	if err := p.Confirm(t.Context()); !errors.Is(err, ack.ErrLost) || len(m.findEvents(listener.AckFailed)) != 1 {
		t.Errorf("Confirm: %v; events: %v", err, m.findEvents(listener.AckFailed))
	}
}

func TestMissingTopicIsReportedAndConsumedOnceCreated(t *testing.T) {
	r := newFixture(t, 1)
	late := r.Name()
	r.cfg.Topics = append(r.cfg.Topics, late)
	r.produceValues("present")
	var handled valueCounter
	m := r.runMember(handled.newHandler())
	m.waitForProblem(listener.TopicMissing, true)
	handled.waitForCount(t, 1)
	if r.TopicExists(late) {
		t.Fatal("the listener created the topic")
	}
	r.CreateTopic(late, 1)
	r.Produce(kafkatest.NewRecords(late, "late")...)
	handled.waitForCount(t, 2)
	m.waitForProblem(listener.TopicMissing, false)
}

func TestTopicRecreatedAndPartitionsAdded(t *testing.T) {
	r := newFixture(t, 1)
	r.produceValues("old 0", "old 1")
	old := make(chan ack.Acknowledgment, 2)
	var handled valueCounter
	r.runMember(listener.Explicit[string](func(_ context.Context, r *record, a ack.Acknowledgment) error {
		if handled.addValue(r.Value); r.Value[0] == 'o' {
			old <- a
			return nil
		}
		return a.Accept()
	}))
	handled.waitForCount(t, 2)

	r.DeleteTopic(r.topic)
	r.CreateTopic(r.topic, 1)
	r.produceValues("new 0", "new 1")
	for range 2 {
		_ = (<-old).Reject() // in time or not, it must not apply to the new topic
	}
	handled.waitForCount(t, 4)
	r.AddPartitions(r.topic, 1)
	r.Produce(&kgo.Record{Topic: r.topic, Partition: 1, Value: []byte("new partition")})
	handled.waitForCount(t, 5)
}

// Kafka 4.4 with an authorizer fails whole fetches while the deleted topic is in them.
func TestDeletingOneTopicKeepsTheLocksOfAnother(t *testing.T) {
	r := newFixture(t, 1)
	r.RequireVersion("4.2") // a failed fetch may have locked the next record, and the held one must outlast that lock
	deletedTopic := r.NewTopic(1)
	r.cfg.Topics = append(r.cfg.Topics, deletedTopic)
	r.Produce(kafkatest.NewRecords(deletedTopic, "done")...)
	h, ch := newPendingHandler()
	m := r.runMember(h)
	done := kafkatest.ReceiveValue(t, "a record", ch)
	assertNoError(t, errors.Join(done.Accept(), done.Confirm(t.Context())))
	r.produceValues("held")
	held := kafkatest.ReceiveValue(t, "a record", ch)

	r.DeleteTopic(deletedTopic)
	m.waitForProblem(listener.TopicMissing, true)
	r.produceValues("next")
	assertNoError(t, kafkatest.ReceiveValue(t, "the next record", ch).Accept())
	assertNoError(t, errors.Join(held.Accept(), held.Confirm(t.Context())))
}

func TestLeadersAndCoordinatorMoveUnderLoad(t *testing.T) {
	r := newFakeFixture(t, 6)
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	const n = 3000
	r.FillTopic(r.topic, n)
	var handled valueCounter
	r.runMember(listener.Func[string](func(_ context.Context, r *record) error {
		handled.addValue(r.Value)
		time.Sleep(2 * time.Millisecond)
		return nil
	}))
	for _, progress := range []int{100, 1000, 2000} {
		handled.waitForCount(t, progress)
		r.Fake.ShufflePartitionLeaders()
		r.Fake.RehashCoordinators()
	}
	// A record that has lost several locks moves to the delay queue, which the group's lag omits.
	handled.waitForCount(t, n)
	r.waitForZeroLag()
}

func TestFencedMemberRejoinsAndKeepsItsRecords(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.FencedMemberEpoch, kerr.UnknownMemberID} {
		t.Run(code.Message, func(t *testing.T) {
			r := newFakeFixture(t, 1)
			r.produceValues("held")
			h, ch := newPendingHandler()
			r.runMember(h)
			p := kafkatest.ReceiveValue(t, "the record", ch)
			rejoined := make(chan struct{}, 10)
			r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareGroupHeartbeat}, Observe: true, Count: -1, When: func(req kmsg.Request) bool {
				if req.(*kmsg.ShareGroupHeartbeatRequest).MemberEpoch == 0 {
					rejoined <- struct{}{}
				}
				return false
			}})
			r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareGroupHeartbeat}, Err: code})
			kafkatest.ReceiveValue(t, "the new join", rejoined)

			assertNoError(t, errors.Join(p.Accept(), p.Confirm(t.Context())))
			r.produceValues("next")
			assertNoError(t, kafkatest.ReceiveValue(t, "the next record", ch).Accept())
		})
	}
}

// errorCodes are those that Kafka's message definitions list for share fetches
// and acknowledgments, with the share coordinator's that the broker passes on.
var errorCodes = []*kerr.Error{
	kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.ShareSessionNotFound, kerr.InvalidShareSessionEpoch,
	kerr.ShareSessionLimitReached, kerr.UnknownTopicOrPartition, kerr.NotLeaderForPartition, kerr.FencedLeaderEpoch,
	kerr.UnknownTopicID, kerr.InvalidRecordState, kerr.KafkaStorageError, kerr.CorruptMessage, kerr.InvalidRequest,
	kerr.UnknownServerError, kerr.CoordinatorNotAvailable, kerr.FencedStateEpoch, kerr.RequestTimedOut,
}

func TestRecoversFromEveryErrorCode(t *testing.T) {
	for _, code := range errorCodes {
		for _, topLevel := range []bool{false, true} {
			t.Run(fmt.Sprint(code.Message, " top level ", topLevel), func(t *testing.T) {
				r := newFakeFixture(t, 1, kfake.NumBrokers(1))
				r.SetLockDuration(r.cfg.Group, time.Second)
				r.produceValues("held")
				h, ch := newPendingHandler()
				r.runMember(h, listener.DrainTimeout(time.Millisecond))
				p := kafkatest.ReceiveValue(t, "the record", ch)
				fault := r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareFetch, kmsg.ShareAcknowledge}, Err: code, TopLevel: topLevel, Count: 2})
				assertNoError(t, fault.Wait(t.Context(), 1))

				// Either the accept is confirmed, or the record is redelivered.
				for errors.Join(p.Accept(), p.Confirm(t.Context())) != nil && r.ShareLag(r.cfg.Group, r.topic) > 0 {
					p = kafkatest.ReceiveValue(t, "the record again", ch)
				}
				r.waitForZeroLag()
				r.produceValues("next")
				if next := kafkatest.ReceiveValue(t, "the next record", ch); next.Value != "next" {
					t.Errorf("unexpected record %q", next.Value)
				}
			})
		}
	}
}

func TestRecoversFromEveryHeartbeatError(t *testing.T) {
	for _, code := range []*kerr.Error{
		kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.NotCoordinator, kerr.CoordinatorNotAvailable,
		kerr.CoordinatorLoadInProgress, kerr.GroupIDNotFound, kerr.GroupMaxSizeReached, kerr.InvalidRequest,
	} {
		t.Run(code.Message, func(t *testing.T) {
			r := newFakeFixture(t, 1, kfake.NumBrokers(1))
			var handled valueCounter
			r.runMember(handled.newHandler()).waitForEvent(listener.Assigned)
			assertNoError(t, r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareGroupHeartbeat}, Err: code, Count: 2}).Wait(t.Context(), 2))

			// Only a later heartbeat can bring the new partition.
			r.AddPartitions(r.topic, 1)
			r.FillTopic(r.topic, 2)
			handled.waitForCount(t, 2)
		})
	}
}

func TestFailingPartitionStallsNoOther(t *testing.T) {
	r := newFakeFixture(t, 2, kfake.NumBrokers(1))
	fault := r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareFetch}, Partitions: []int32{1}, Err: kerr.KafkaStorageError, Count: -1})
	r.FillTopic(r.topic, 200)
	var handled valueCounter
	m := r.runMember(handled.newHandler())
	handled.waitForCount(t, 100)
	m.waitForProblem(listener.PartitionStalled, true)
	if p := m.Status().Problems[0]; p.Subject != r.topic+"/1" || !errors.Is(p.Err, kerr.KafkaStorageError) {
		t.Errorf("problem: %v", p)
	}
	fault.Remove()
	r.waitForZeroLag()
	handled.assertEachOnce(t, 200)
	m.waitForProblem(listener.PartitionStalled, false)
}

func TestUnwritableDeadLetterKeepsTheRecord(t *testing.T) {
	r := newFakeFixture(t, 1)
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	r.produceValues("bad")
	fault := r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: r.topic + "-dlt", Err: kerr.TopicAuthorizationFailed, Count: -1})
	var handled valueCounter
	m := r.runMember(listener.Func[string](func(_ context.Context, r *record) error {
		if handled.addValue(r.Value); r.Value == "bad" {
			return ack.Permanent(errors.New("no"))
		}
		return nil
	}))
	m.waitForProblem(listener.DeadLettersFailing, true)
	r.produceValues("good")
	kafkatest.WaitUntil(t, "a renewal", func() bool { return m.Status().Totals.Renewals > 0 })
	if lag := r.ShareLag(r.cfg.Group, r.topic); lag != 2 || handled.countOf("good") != 0 {
		t.Errorf("lag %d, attempts %v", lag, handled.countOf("good"))
	}

	fault.Remove()
	r.waitForZeroLag()
	handled.assertEachOnce(t, 2)
	m.waitForProblem(listener.DeadLettersFailing, false)
	if r.CountRecords(r.topic+"-dlt") != 1 {
		t.Error("no dead letter")
	}
}

// TestUndecodableBatchIsDeadLetteredRaw stores a batch that claims a codec which
// its bytes do not follow. Only the embedded broker accepts such a batch.
func TestUndecodableBatchIsDeadLetteredRaw(t *testing.T) {
	r := newFakeFixture(t, 1)
	r.produceValues("before")
	var corrupted atomic.Pointer[[]byte]
	r.Fake.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.Fake.DropControl()
		batch := req.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records
		batch[22] = 1 // gzip
		binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
		corrupted.Store(new(append([]byte(nil), batch[21:]...)))
		return nil, nil, false
	})
	r.produceValues("x")
	r.produceValues("after")

	var handled valueCounter
	r.runMember(handled.newHandler())
	r.waitForZeroLag()
	handled.assertEachOnce(t, 2)
	deadLetters := r.Read(r.topic+"-dlt", 1)
	if len(deadLetters) != 1 || findHeader(deadLetters[0], "hark_unreadable-offsets") != "1-1" || string(deadLetters[0].Value[21:]) != string(*corrupted.Load()) {
		t.Errorf("dead letters: %+v", deadLetters[0])
	}
}

func TestMalformedResponsesAcceptNothing(t *testing.T) {
	type partition = kmsg.ShareFetchResponseTopicPartition
	type ranges = []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord
	for name, p := range map[string]partition{
		"backwards range":   {AcquiredRecords: ranges{{FirstOffset: 5, LastOffset: 0, DeliveryCount: 1}}},
		"overlapping":       {AcquiredRecords: ranges{{LastOffset: 5, DeliveryCount: 1}, {FirstOffset: 3, LastOffset: 9, DeliveryCount: 1}}},
		"no batch":          {AcquiredRecords: ranges{{LastOffset: 1 << 60, DeliveryCount: 1}}},
		"garbage":           {AcquiredRecords: ranges{{LastOffset: 2, DeliveryCount: 1}}, Records: []byte(fmt.Sprintf("%0200d", 7))},
		"unknown partition": {Partition: 9, AcquiredRecords: ranges{{DeliveryCount: 1}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFakeFixture(t, 1)
			id := r.Fake.TopicInfo(r.topic).TopicID
			responded := make(chan struct{})
			r.Fake.ControlKey(kmsg.ShareFetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				resp := req.ResponseKind().(*kmsg.ShareFetchResponse)
				resp.AcquisitionLockTimeoutMillis = 30_000
				resp.Topics = []kmsg.ShareFetchResponseTopic{{TopicID: id, Partitions: []partition{p}}}
				close(responded)
				return resp, nil, true
			})
			r.produceValues("a", "b", "c")
			var handled valueCounter
			m := r.runMember(handled.newHandler())
			kafkatest.ReceiveValue(t, "the malformed response", responded)
			r.waitForZeroLag()
			if handled.assertEachOnce(t, 3); m.Status().Totals.Received != 3 {
				t.Errorf("totals: %+v", m.Status().Totals)
			}
		})
	}
}

func TestHeartbeatsFollowTheCoordinator(t *testing.T) {
	r := newFakeFixture(t, 1)
	var handled valueCounter
	r.runMember(handled.newHandler()).waitForEvent(listener.Assigned)
	// Any Kafka broker responds to these, so they do not reveal the move to the client.
	r.Fake.ControlKey(kmsg.DescribeShareGroupOffsets.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.Fake.KeepControl()
		return req.ResponseKind(), nil, true
	})
	for before := r.Fake.CoordinatorFor(r.cfg.Group); r.Fake.CoordinatorFor(r.cfg.Group) == before; {
		r.Fake.RehashCoordinators()
	}

	// Only a later heartbeat can bring the new partition.
	r.AddPartitions(r.topic, 1)
	r.FillTopic(r.topic, 2)
	handled.waitForCount(t, 2)
}

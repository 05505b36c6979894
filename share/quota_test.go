package share_test

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// quotaFixture is a fixture whose members share clientID. mu guards deliveries.
type quotaFixture struct {
	*fixture
	clientID    string
	recordCount int

	mu         sync.Mutex
	deliveries map[uint64]int16 // the delivery on which each record was handled
}

func newQuotaFixture(t *testing.T, partitionCount int) *quotaFixture {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewReal(t), partitionCount) // kfake enforces no quota
	r.RequireVersion("4.2")
	f := &quotaFixture{fixture: r, clientID: r.Name(), deliveries: map[uint64]int16{}}
	r.options = append(r.options, kgo.ClientID(f.clientID))
	return f
}

// produceBatches writes batchCount batches of incompressible 1 KB records to the partitions in turn.
func (f *quotaFixture) produceBatches(batchCount, batchRecords int) {
	partitionCount, random := len(f.EndOffsets(f.topic)), newSeededRandom(1)
	producer := f.NewClient(kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for batch := range batchCount {
		for range batchRecords {
			value := make([]byte, 1000)
			_, _ = random.Read(value)
			binary.BigEndian.PutUint64(value, uint64(f.recordCount))
			f.recordCount++
			producer.Produce(f.t.Context(), &kgo.Record{Topic: f.topic, Partition: int32(batch % partitionCount), Value: value}, nil)
		}
		assertNoError(f.t, producer.Flush(f.t.Context()))
	}
}

func (f *quotaFixture) startMember() *member {
	return f.runMember(listener.Func[[]byte](func(_ context.Context, r *listener.Raw) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.deliveries[binary.BigEndian.Uint64(r.Value)] = r.DeliveryCount
		return nil
	}))
}

// countByDelivery returns how many records were handled on each delivery, and in all.
func (f *quotaFixture) countByDelivery() (counts map[int16]int, total int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	counts = map[int16]int{}
	for _, delivery := range f.deliveries {
		counts[delivery]++
	}
	return counts, len(f.deliveries)
}

func (f *quotaFixture) assertAllHandled(maxDelivery int16) {
	f.t.Helper()
	f.waitForZeroLag()
	counts, total := f.countByDelivery()
	if deadCount := f.CountRecords(f.topic + "-dlt"); total != f.recordCount || deadCount != 0 {
		f.t.Errorf("handled %d of %d records, with %d dead letters", total, f.recordCount, deadCount)
	}
	for delivery := range counts {
		if delivery > maxDelivery {
			f.t.Errorf("records by delivery: %v, expected none after delivery %d", counts, maxDelivery)
		}
	}
}

// waitForProblemText waits for a problem of cause whose error has all of fragments.
func (m *member) waitForProblemText(cause listener.Cause, fragments ...string) {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "a problem with "+strings.Join(fragments, ", "), func() bool {
		return slices.ContainsFunc(m.findEvents(listener.ProblemRaised), func(e listener.Event) bool { return matchesProblem(e.Problem, cause, fragments) }) ||
			slices.ContainsFunc(m.Status().Problems, func(p listener.Problem) bool { return matchesProblem(p, cause, fragments) })
	})
}

func matchesProblem(p listener.Problem, cause listener.Cause, fragments []string) bool {
	return p.Cause == cause && !slices.ContainsFunc(fragments, func(s string) bool { return !strings.Contains(p.Err.Error(), s) })
}

func TestByteRateQuotaSpendsAtMostOneDelivery(t *testing.T) {
	f := newQuotaFixture(t, 1)
	f.SetClientQuota(f.clientID, "consumer_byte_rate", 20_000)
	f.SetLockDuration(f.cfg.Group, shortLockDuration)
	f.SetDeliveryLimit(f.cfg.Group, 3)
	f.hasNoDelayQueue = true
	f.produceBatches(26, 10)
	m := f.startMember()
	f.assertAllHandled(2)
	m.waitForProblemText(listener.Throttled, "consumer_byte_rate", f.clientID)
}

func TestBatchLargerThanTheQuotaWaitsForAHigherQuota(t *testing.T) {
	f := newQuotaFixture(t, 1)
	f.SetClientQuota(f.clientID, "consumer_byte_rate", 2000)
	f.SetLockDuration(f.cfg.Group, shortLockDuration)
	f.produceBatches(1, 25)
	m := f.startMember()
	m.waitForProblemText(listener.Throttled, "batch at offset 0", "consumer_byte_rate")
	f.SetClientQuota(f.clientID, "consumer_byte_rate", 1e9)
	f.assertAllHandled(2)
}

func TestLocksAreRenewedThroughALongThrottleTime(t *testing.T) {
	f := newQuotaFixture(t, 1)
	f.SetClientQuota(f.clientID, "consumer_byte_rate", 2000)
	f.SetLockDuration(f.cfg.Group, shortLockDuration)
	f.produceValues("held")
	handler, records := newPendingHandler()
	m := f.runMember(handler)
	held := kafkatest.ReceiveValue(t, "the first record", records)
	f.produceBatches(1, 50) // throttled for 15 s
	m.waitForProblem(listener.Throttled, true)
	expectedRenewals := m.Status().Totals.Renewals + 6 // more than one lock duration
	kafkatest.WaitUntil(t, "renewals", func() bool { return m.Status().Totals.Renewals >= expectedRenewals || held.ctx.Err() != nil })
	assertNoError(t, held.Accept())
	assertNoError(t, held.Confirm(t.Context()))
	m.stopAndWait()
}

func TestRequestQuotaLosesNoRecord(t *testing.T) {
	f := newQuotaFixture(t, 1)
	f.produceBatches(2, 10)
	m := f.startMember()
	f.waitForZeroLag()
	f.SetClientQuota(f.clientID, "request_percentage", 0.001)
	f.produceBatches(2, 10)
	m.waitForProblemText(listener.Throttled, "request_percentage", f.clientID)
	f.SetClientQuota(f.clientID, "request_percentage", 1000)
	f.assertAllHandled(2)
	if m.logs.FilterMessage(string(listener.BrokerUnreachable)).Len() > 0 {
		t.Error("throttling was reported as an unreachable broker")
	}
}

func TestOversizedBatchBehindAnotherMembersRecordSpendsTwoDeliveries(t *testing.T) {
	f := newQuotaFixture(t, 1)
	f.SetClientQuota(f.clientID, "consumer_byte_rate", 2000)
	f.hasNoDelayQueue = true
	f.cfg.MaxInFlight = 1 // so that the first member fetches nothing more
	f.produceValues("held")
	handler, records := newPendingHandler()
	first := f.runMember(handler)
	held := kafkatest.ReceiveValue(t, "the first record", records)
	f.cfg.MaxInFlight = 0
	f.produceBatches(1, 25)
	second := f.startMember()
	second.waitForProblemText(listener.Throttled, "batch at offset 1")
	second.stopAndWait()
	first.Pause()
	assertNoError(t, held.Accept())
	first.stopAndWait()
	f.SetClientQuota(f.clientID, "consumer_byte_rate", 1e9)
	f.startMember() // a new member has no pacing to wait for
	f.assertAllHandled(3)
}

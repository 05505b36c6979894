package listener_test

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// orderChecker detects concurrent or reordered handling within an ordering key. mu guards
// the fields after it.
type orderChecker struct {
	t       *testing.T
	fixture *memoryFixture
	seed    uint64

	mu        sync.Mutex
	queues    map[string][]string // the values of each ordering key, in order
	busy      map[string]bool
	attempts  map[string]int
	succeeded map[string]bool

	isOvertaken map[string]bool
}

func (f *orderChecker) orderingKey(partition int32, value string) string {
	switch f.fixture.info.Order {
	case listener.ByPartition:
		return fmt.Sprint(partition)
	case listener.ByKey:
		return fmt.Sprint(partition, value[:1])
	}
	return value
}

// hashToRange returns a number below n that depends only on the seed and the arguments.
func (f *orderChecker) hashToRange(n uint64, description ...any) uint64 {
	h := fnv.New64a()
	fmt.Fprint(h, description...)
	return rand.New(rand.NewPCG(f.seed, h.Sum64())).Uint64N(n)
}

func (f *orderChecker) isPoison(value string) bool { return f.hashToRange(40, value) == 0 }

// handleRecords simulates one call of a handler, and returns each record's failure.
func (f *orderChecker) handleRecords(rs ...*textRecord) []error {
	errs := make([]error, len(rs))
	f.mu.Lock()
	inCall, ownKeys := map[string]bool{}, map[string]bool{}
	for i, r := range rs {
		key := f.orderingKey(r.Partition, r.Value)
		if f.busy[key] && !ownKeys[key] {
			f.t.Errorf("two concurrent handlers for ordering key %s", key)
		}
		for _, earlier := range f.queues[key][:slices.Index(f.queues[key], r.Value)] {
			switch {
			case inCall[earlier] || f.succeeded[earlier] || f.fixture.outcomeOf(earlier) != 0:
			case f.isPoison(earlier): // its dead letter may be pending
				f.isOvertaken[earlier] = true
			default:
				f.t.Errorf("%s came before %s was finished", r.Value, earlier)
			}
		}
		if f.isOvertaken[r.Value] {
			f.t.Errorf("%s ran after its successor", r.Value)
		}
		f.busy[key], ownKeys[key], inCall[r.Value] = true, true, true
		f.attempts[r.Value]++
		if f.isPoison(r.Value) || f.attempts[r.Value] == 1 && f.hashToRange(10, r.Value, "once") == 0 {
			errs[i] = errFailed
		}
	}
	f.mu.Unlock()

	if f.hashToRange(8, rs[0].Value, "slow") == 0 {
		time.Sleep(time.Duration(f.hashToRange(30, rs[0].Value, "time")) * time.Millisecond)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	for key := range ownKeys {
		f.busy[key] = false
	}
	for i, r := range rs {
		f.succeeded[r.Value] = errs[i] == nil
	}
	return errs
}

func (f *orderChecker) newHandlers() map[string]listener.Handler {
	return map[string]listener.Handler{
		"func": listener.Func[string](func(_ context.Context, r *textRecord) error { return f.handleRecords(r)[0] }),
		"explicit": listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
			if f.handleRecords(r)[0] != nil {
				return a.Release()
			}
			time.AfterFunc(time.Duration(f.hashToRange(3, r.Value, "late"))*time.Millisecond, func() { _ = a.Accept() })
			return nil
		}),
		"batch with record errors": listener.Batch[string](func(_ context.Context, rs []*textRecord) error {
			errs := f.handleRecords(rs...)
			for i, r := range rs {
				errs[i] = listener.Failed(r, errs[i])
			}
			return errors.Join(errs...)
		}),
		"batch with one error": listener.Batch[string](func(_ context.Context, rs []*textRecord) error { return errors.Join(f.handleRecords(rs...)...) }),
	}
}

// TestOrderAndOutcomesUnderRandomEvents mixes deliveries, failures, pauses,
// revocations and changes of concurrency. Each key must keep its order, each
// record must be settled once, and only poison records may be dead-lettered.
func TestOrderAndOutcomesUnderRandomEvents(t *testing.T) {
	for _, order := range []listener.Order{listener.ByPartition, listener.ByKey, listener.Unordered} {
		for form := range new(orderChecker).newHandlers() {
			for seed := range uint64(12) {
				runWithFakeClock(t, fmt.Sprintf("order %d, %s, seed %d", order, form, seed), func(t *testing.T) {
					runRandomScenario(t, order, form, seed)
				})
			}
		}
	}
}

func runRandomScenario(t *testing.T, order listener.Order, form string, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 1))
	s := newConsumerFixture(t, order)
	f := &orderChecker{t: t, fixture: s, seed: seed,
		queues: map[string][]string{}, busy: map[string]bool{}, attempts: map[string]int{}, succeeded: map[string]bool{},
		isOvertaken: map[string]bool{}}
	s.startContainer(f.newHandlers()[form], listener.Backoff(time.Millisecond, 20*time.Millisecond), listener.BatchLimits(1+rng.IntN(20), 0, 5*time.Millisecond))

	var all []string
	revoked := map[string]bool{}
	delivered := map[int32][]string{}
	for range 60 {
		partition := rng.Int32N(3)
		tp := listener.TopicPartition{Topic: "t", Partition: partition}
		switch rng.IntN(16) {
		case 0:
			s.sink.Revoke(t.Context(), tp)
			for _, value := range delivered[partition] {
				revoked[value] = true
				if s.outcomeOf(value) == 0 {
					t.Fatalf("%s is unsettled after its revocation", value)
				}
			}
		case 1:
			s.Pause()
		case 2:
			_ = s.PausePartitions(tp)
		case 3, 4:
			s.Resume()
			_ = s.ResumePartitions(tp)
		case 5:
			_ = s.SetConcurrency(1 + rng.IntN(8))
		default:
			values := make([]string, 1+rng.IntN(12))
			f.mu.Lock()
			for i := range values {
				values[i] = fmt.Sprintf("%c%d", 'a'+rng.IntN(5), len(all)+i)
				key := f.orderingKey(partition, values[i])
				f.queues[key] = append(f.queues[key], values[i])
			}
			f.mu.Unlock()
			all, delivered[partition] = append(all, values...), append(delivered[partition], values...)
			s.sink.Deliver(s.newChunk(partition, values...))
		}
		time.Sleep(time.Duration(rng.IntN(6)) * time.Millisecond)
	}
	s.Resume()
	for partition := range int32(3) {
		_ = s.ResumePartitions(listener.TopicPartition{Topic: "t", Partition: partition})
	}
	advanceTime(20 * time.Second)

	deadLettered := map[string]bool{}
	for _, m := range s.deadLetters() {
		deadLettered[string(m.Value)] = true
	}
	for _, value := range all {
		expected := ack.Accept
		if f.isPoison(value) {
			expected = ack.Reject
		}
		actual := s.outcomeOf(value)
		if actual != expected && (actual != ack.Release || !revoked[value]) || deadLettered[value] != (actual == ack.Reject) || actual == ack.Accept && !f.succeeded[value] {
			t.Errorf("%s: %v, expected %v; dead letter %v, handled %v", value, actual, expected, deadLettered[value], f.succeeded[value])
		}
		// A graceful revocation releases no record that a single-record handler has completed.
		if actual == ack.Release && f.succeeded[value] && (form == "func" || form == "explicit") {
			t.Errorf("%s was handled and then released", value)
		}
	}
	assertEqual(t, "in flight", s.Status().InFlight, 0)
}

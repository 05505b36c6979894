package factory_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/listener"
)

var errDownstream = errors.New("downstream failure")

func newBatchHandler(f func(rs []*textRecord) error) listener.Batch[string] {
	return func(_ context.Context, rs []*textRecord) error { return f(rs) }
}

func TestBatchStartsAtCountByteOrTimeLimit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limits   listener.Option
		records  int
		expected []int // the sizes of the batches; nil for any
	}{
		"count": {listener.BatchLimits(4, 0, time.Hour), 12, []int{4, 4, 4}},
		"bytes": {listener.BatchLimits(1000, 3500, time.Hour), 10, []int{3, 3, 3}},
		"wait":  {listener.BatchLimits(1000, 0, 100*time.Millisecond), 5, nil},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachGroupType(t, func(t *testing.T, s *fixture) {
				var sizes recorder[int]
				sent := s.sendValues(slices.Repeat([]string{strings.Repeat("x", 1000)}, c.records)...)
				l := s.startWatchedListener(newBatchHandler(func(rs []*textRecord) error { sizes.add(len(rs)); return nil }), c.limits)
				if name == "bytes" {
					sent = sent[:9] // the tenth record does not fill a batch
				}
				for _, r := range sent {
					l.WaitAccept(r)
				}
				if actual := sizes.snapshot(); c.expected != nil && !slices.Equal(actual, c.expected) || len(actual) >= c.records {
					t.Errorf("batches of %v, expected %v", actual, c.expected)
				}
			})
		})
	}
}

func TestBatchRetriesOnlyFailedRecords(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var seen recorder[string]
		s.order = listener.Unordered
		s.sendValues("a", "flaky", "b", "bad", "c")
		s.startWatchedListener(newBatchHandler(func(rs []*textRecord) (err error) {
			for _, r := range rs {
				if times := seen.add(r.Value); r.Value == "bad" || r.Value == "flaky" && times == 1 {
					err = errors.Join(err, listener.Failed(r, errDownstream))
				}
			}
			return err
		}), listener.Attempts(3))
		s.waitUntilSettled("bad")
		assertSameItems(t, seen.snapshot(), "a", "b", "c", "flaky", "flaky", "bad", "bad", "bad")
	})
}

func TestWholeBatchErrorDeadLettersOnlyPoisonRecords(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var stored recorder[string]
		s.FillTopic(s.topic, 100)
		s.startWatchedListener(newBatchHandler(func(rs []*textRecord) error {
			if slices.ContainsFunc(rs, func(r *textRecord) bool { return r.Value == "7" || r.Value == "61" }) {
				return errDownstream
			}
			for _, r := range rs {
				stored.add(r.Value)
			}
			return nil
		}), listener.Attempts(1))
		s.waitUntilSettled("7", "61")
		var expected []string
		for i := range 100 {
			if i != 7 && i != 61 {
				expected = append(expected, strconv.Itoa(i))
			}
		}
		assertSameItems(t, stored.snapshot(), expected...)
		if s.groupType == "consumer" && !slices.Equal(stored.snapshot(), expected) {
			t.Errorf("stored out of order: %v", stored.snapshot())
		}
	})
}

func TestBatchesKeepOrderAcrossAFailure(t *testing.T) {
	t.Parallel()
	for name, order := range map[string]listener.Order{"partition": listener.ByPartition, "key": listener.ByKey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newFixture(t, "consumer")
			s.order = order
			var records []*kgo.Record
			for i := range 90 {
				records = append(records, &kgo.Record{Key: fmt.Append(nil, i%3), Value: fmt.Append(nil, i)})
			}
			s.sendRecords(records...)
			var stored, tried recorder[int64]
			s.startWatchedListener(newBatchHandler(func(rs []*textRecord) (err error) {
				blocked := map[string]bool{}
				for _, r := range rs {
					orderingKey := string(r.Key[:order]) // the key, or nothing in partition order
					switch {
					case blocked[orderingKey]:
					case r.Offset%11 == 4 && tried.add(r.Offset) < 3:
						blocked[orderingKey], err = true, errors.Join(err, listener.Failed(r, errDownstream))
					default:
						stored.add(r.Offset)
					}
				}
				return err
			}), listener.BatchLimits(10, 0, time.Millisecond))
			s.waitUntilSettled()
			actual := stored.snapshot()
			next := map[int64]int64{0: 0, 1: 1, 2: 2}
			for _, offset := range actual {
				if next[offset%3] != offset {
					t.Fatalf("offset %d is out of order: %v", offset, actual)
				}
				next[offset%3] += 3
			}
			if len(actual) != 90 || order == listener.ByPartition && !slices.IsSorted(actual) {
				t.Errorf("stored %v", actual)
			}
		})
	}
}

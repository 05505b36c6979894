package replay

import (
	"testing"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafka/producer"
)

func buildDeadLetter(originOffset int64, value string) *dlt.Record {
	r := &dlt.Record{Origin: deadletter.Origin{Topic: "orders", Offset: originOffset}}
	r.Content.Value = []byte(value)
	return r
}

func TestBatcherDetectsDuplicatesAcrossBatches(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		first, second *dlt.Record
		isDuplicate   bool
	}{
		"same record":     {buildDeadLetter(1, "a"), buildDeadLetter(1, "a"), true},
		"other offset":    {buildDeadLetter(1, "a"), buildDeadLetter(2, "a"), false},
		"recreated topic": {buildDeadLetter(1, "a"), buildDeadLetter(1, "b"), false},
		"unknown offset":  {buildDeadLetter(-1, "a"), buildDeadLetter(-1, "a"), false},
	} {
		b := newBatcher()
		b.addRecord(test.first, target{})
		first := b.takeEntries()[0]
		b.addRecord(test.second, target{})
		second := b.takeEntries()[0]
		if sharesResult := first.result == second.result; second.isDuplicate != test.isDuplicate || sharesResult != test.isDuplicate {
			t.Errorf("%s: isDuplicate is %t and sharesResult %t, expected %t", name, second.isDuplicate, sharesResult, test.isDuplicate)
		}
	}
}

func TestBatcherLimits(t *testing.T) {
	t.Parallel()
	b := newBatcher()
	for wasThrottled, expected := range map[bool]int{true: minBatchBytes, false: producer.MaxOrderedBytes} {
		for range 20 {
			b.adjustLimit(wasThrottled)
		}
		if b.maxBytes != expected {
			t.Errorf("wasThrottled %t: maxBytes is %d, expected %d", wasThrottled, b.maxBytes, expected)
		}
	}
	b = newBatcher()
	if b.hasCapacityFor(buildDeadLetter(0, string(make([]byte, initialBatchBytes+1)))) {
		t.Error("a record above maxBytes fits")
	}
	for r := buildDeadLetter(0, ""); b.hasCapacityFor(r); {
		b.addRecord(r, target{})
	}
	if actual := len(b.takeEntries()); actual != maxBatchRecords {
		t.Errorf("a full batch has %d entries, expected %d", actual, maxBatchRecords)
	}
}

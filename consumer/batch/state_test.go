package batch

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/hark-go/hark/listener"
)

// storedRange is format 1, which every later release must open.
const storedRange = `{"version":1,"asked":"from the beginning until the end",` +
	`"topics":{"orders":{"id":"6ba7b810-9dad-11d1-80b4-00c04fd430c8","partitions":[{"start":3,"end":10}]}}}`

var ordersPartition = listener.TopicPartition{Topic: "orders"}

func TestFormatVersion1RoundTrips(t *testing.T) {
	e, err := parseJobRange(storedRange)
	if err != nil || e.findOffsets(ordersPartition) != (offsetRange{3, 10}) || e.String() != storedRange {
		t.Fatalf("%v, %v", e, err)
	}
}

func FuzzStoredState(f *testing.F) {
	for _, seed := range []string{storedRange, "", "null", `{"version":2}`, `{"version":1,"topics":{"t":{"partitions":[{"start":5,"end":4}]}}}`,
		`{"version":1,"plan":"a","range":` + storedRange + `}`, `{"version":1,"plan":"a","offset":-1}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		j := newJobState("job")
		j.applyRecord([]byte(formatPlanKey("job", "a")), []byte(text))
		e, err := parseJobRange(text)
		for _, err := range []error{err, j.decodeErr} {
			if err != nil && !errors.Is(err, ErrState) {
				t.Fatalf("%v is not ErrState", err)
			}
		}
		if err != nil {
			return
		}
		total := int64(0)
		for _, s := range e.allPartitions {
			if total += s.End - s.Start; s.Start < 0 || s.End < s.Start || total < 0 {
				t.Fatalf("accepted %v", s)
			}
		}
		if reparsed, err := parseJobRange(e.String()); err != nil || !reflect.DeepEqual(e, reparsed) {
			t.Fatalf("%v was reparsed as %v, %v", e, reparsed, err)
		}
	})
}

func TestJobStateKeepsFirstPlanAndHighestCheckpoint(t *testing.T) {
	j := newJobState("job")
	for _, record := range [][2]string{
		{"job\tplan\told", `{"version":1,"plan":"old","range":{}}`},
		{"job\treset", `{"version":1,"reset":"r"}`},
		{"job\tplan\tlate", `{"version":1,"plan":"late","range":{}}`}, // proposed before the reset
		{"job2\tplan\tother", `{"version":1,"reset":"r","plan":"other","range":{}}`},
		{"job\tplan\ta", `{"version":1,"reset":"r","plan":"a","range":{}}`},
		{"job\tplan\tb", `{"version":1,"reset":"r","plan":"b","range":{}}`},
		{"job\tcheckpoint\torders/0\tnew", `{"version":1,"plan":"a","topic":"orders","offset":9,"skipped":1}`},
		{"job\tcheckpoint\torders/0\tzombie", `{"version":1,"plan":"a","topic":"orders","offset":4}`},
		{"job\tcheckpoint\torders/0\tolder", `{"version":1,"plan":"old","topic":"orders","offset":10}`},
	} {
		j.applyRecord([]byte(record[0]), []byte(record[1]))
	}
	if j.decodeErr != nil || j.plan.ID != "a" || j.checkpoints[ordersPartition] != (Checkpoint{Offset: 9, Skipped: 1}) {
		t.Fatalf("%+v", j)
	}
}

func TestRateCoversLastTenSeconds(t *testing.T) {
	var m rateMeter
	var p Progress
	for second := range int64(31) { // 1,000 a second, then 10
		p = m.measureRate(time.Unix(second, 0), Progress{Done: 1000*min(second, 10) + 10*max(second-10, 0), Total: 10_800})
	}
	if p.Rate != 10 || p.Left != time.Minute {
		t.Fatalf("%+v", p)
	}
}

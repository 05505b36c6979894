package replay

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafkatest"
)

const storedLock = `{"format":1,"epoch":2,"owner":"0b0e4a3c-53a5-4f0c-9d53-3a8c0e1f7b11","host":"ops-1","timeoutMs":15000,"released":true}`

func TestLockFormat(t *testing.T) {
	t.Parallel()
	lock := &replayLock{journal: &journal{deadLetterTopic: "orders-dlt"}}
	expected := lockRecord{lockFormat, 2, "0b0e4a3c-53a5-4f0c-9d53-3a8c0e1f7b11", "ops-1", 15_000, true}
	built := lock.buildLockRecord(expected)
	record := &kgo.Record{Key: built.Key, Value: built.Value}
	if string(record.Key) != "orders-dlt\tlock" || string(record.Value) != storedLock {
		t.Errorf("wrote %q: %s", record.Key, record.Value)
	}
	state := journalState{deadLetterTopic: "orders-dlt"}
	if err := state.applyRecord(record); err != nil || state.lock != expected {
		t.Errorf("read %+v, expected %+v: %v", state.lock, expected, err)
	}
	record.Value = []byte(`{"format":2}`)
	if state.applyRecord(record) == nil {
		t.Error("read a lock of format 2")
	}
}

func TestJournalStateFollowsTheHighestEpoch(t *testing.T) {
	t.Parallel()
	buildLock := func(epoch int64, owner string, released bool) *kgo.Record {
		value, _ := json.Marshal(lockRecord{Format: 1, Epoch: epoch, Owner: owner, Released: released})
		return &kgo.Record{Key: []byte("dlt\tlock"), Value: value}
	}
	buildEntry := func(epoch, value string) *kgo.Record {
		return &kgo.Record{Key: []byte("dlt"), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "hark_replay-epoch", Value: []byte(epoch)}}}
	}
	for name, test := range map[string]struct {
		records  []*kgo.Record
		expected string // owner, isLocked and entry
	}{
		"first claim wins":       {[]*kgo.Record{buildLock(1, "a", false), buildLock(1, "b", false)}, "a true "},
		"late claim":             {[]*kgo.Record{buildLock(1, "a", true), buildLock(1, "b", false)}, "a false "},
		"stale release":          {[]*kgo.Record{buildLock(2, "b", false), buildLock(1, "a", true)}, "b true "},
		"stale entry":            {[]*kgo.Record{buildLock(2, "b", false), buildEntry("2", "new"), buildEntry("1", "old")}, "b true new"},
		"compacted to stale":     {[]*kgo.Record{buildLock(2, "b", true), buildEntry("1", "copy")}, "b false copy"},
		"compacted to the loser": {[]*kgo.Record{buildEntry("1", "old"), buildLock(1, "b", false), buildEntry("1", "new"), buildLock(1, "a", true)}, "b false new"},
		"entry with no epoch":    {[]*kgo.Record{buildLock(2, "b", true), buildEntry("2", "old"), {Key: []byte("dlt"), Value: []byte("new")}}, "b false new"},
	} {
		state := journalState{deadLetterTopic: "dlt"}
		for _, record := range test.records {
			if err := state.applyRecord(record); err != nil {
				t.Fatal(err)
			}
		}
		if actual := fmt.Sprintf("%s %t %s", state.lock.Owner, state.isLocked(), state.entry); actual != test.expected {
			t.Errorf("%s: expected %q, actual %q", name, test.expected, actual)
		}
	}
}

func TestStaleSaveLeavesTheSuccessorsHistoryLast(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	journalTopic := c.NewTopic(1, "cleanup.policy=compact")
	acquireWithoutHeartbeat := func() *replayLock {
		j, err := openJournal(journalTopic, "orders-dlt", new(kafka.ThrottleDeadline), []kgo.Opt{kgo.SeedBrokers(c.Brokers...)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(j.close)
		lock, err := acquireLock(t.Context(), j, 100*time.Millisecond, func(string) {})
		if err != nil {
			t.Fatal(err)
		}
		lock.cancel()
		lock.heartbeat.Wait()
		return lock
	}
	stale, successor := acquireWithoutHeartbeat(), acquireWithoutHeartbeat()
	if err := successor.saveHistory(t.Context(), &history{TopicID: "successor"}); err != nil {
		t.Fatal(err)
	}
	if err := stale.saveHistory(t.Context(), &history{TopicID: "stale"}); !errors.Is(err, ErrSuperseded) {
		t.Errorf("expected ErrSuperseded, actual %v", err)
	}
	records := c.Read(journalTopic, 1)
	last := records[len(records)-1]
	if string(last.Value) != `{"format":0,"topicId":"successor","passes":null}` || fmt.Sprintf("%s", last.Headers) != "[{hark_replay-epoch 1}]" {
		t.Errorf("the last record is %s with the headers %s", last.Value, last.Headers)
	}
}

package replay

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	lockFormat = 1

	// lockKeySuffix follows the dead-letter topic's name, which cannot contain a tab.
	lockKeySuffix = "\tlock"

	// epochHeader is on a history entry, with the lock epoch of its writer in decimal.
	epochHeader = "hark_replay-epoch"
)

// lockRecord claims, renews or releases the lock on a dead-letter topic's replays.
// It is stored as JSON; docs/cli.md gives the format.
type lockRecord struct {
	Format        int    `json:"format"`
	Epoch         int64  `json:"epoch"`
	Owner         string `json:"owner"` // a UUID for each run
	Host          string `json:"host"`
	TimeoutMillis int64  `json:"timeoutMs"`
	Released      bool   `json:"released,omitempty"`
}

// journalState is the result of applying the journal's records for one dead-letter topic. The
// first claim of the highest epoch holds the lock, and records of lower epochs are
// ignored. It does no I/O.
type journalState struct {
	deadLetterTopic string

	lock       lockRecord // its Epoch is 0 before the first claim
	lockOffset int64      // of the last record with that epoch

	entry     []byte // the history; nil if there is none
	lastEntry []byte // what compaction keeps: entry, unless a superseded replay wrote last
}

func (s *journalState) isLocked() bool { return s.lock.Epoch > 0 && !s.lock.Released }

func (s *journalState) applyRecord(r *kgo.Record) error {
	switch string(r.Key) {
	case s.deadLetterTopic:
		s.applyEntry(r)
	case s.deadLetterTopic + lockKeySuffix:
		return s.applyLock(r)
	}
	return nil
}

func (s *journalState) applyEntry(r *kgo.Record) {
	s.lastEntry = r.Value
	for _, h := range r.Headers {
		// With no earlier entry, compaction has left only this one.
		if epoch, err := strconv.ParseInt(string(h.Value), 10, 64); h.Key == epochHeader && err == nil && epoch < s.lock.Epoch && s.entry != nil {
			return
		}
	}
	s.entry = r.Value
}

func (s *journalState) applyLock(r *kgo.Record) error {
	if r.Value == nil {
		s.lock.Released = true
		return nil
	}
	var lock lockRecord
	if err := json.Unmarshal(r.Value, &lock); err != nil || lock.Format != lockFormat {
		return fmt.Errorf("the lock for %q is not in format %d: use a newer hark, or another journal", s.deadLetterTopic, lockFormat)
	}
	switch {
	case lock.Epoch > s.lock.Epoch:
		s.lock, s.lockOffset = lock, r.Offset
	case lock.Epoch == s.lock.Epoch:
		// Owners are not compared: compaction may keep a losing claim in place of the first.
		s.lock.Released, s.lockOffset = s.lock.Released || lock.Released, r.Offset
	}
	return nil
}

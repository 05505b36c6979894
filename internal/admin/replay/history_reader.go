package replay

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/compacted"
	"github.com/hark-go/hark/internal/kafka/scan"
)

// HistoryReader follows a journal, to tell which dead letters were replayed. It
// writes nothing, and is safe for concurrent use.
type HistoryReader struct {
	journalName string

	mu     sync.Mutex // guards the fields below, and is held during a read of the topic
	reader *compacted.Reader
	states map[string]*journalState // by dead-letter topic
}

// NewHistoryReader does no I/O. client remains the caller's to close.
func NewHistoryReader(client *kgo.Client, journalName string) *HistoryReader {
	r := &HistoryReader{journalName: journalName, states: map[string]*journalState{}}
	topic := compacted.NewTopic(client, compacted.Config{Name: journalName, Isolation: kafka.ReadCommitted, RetryReads: true})
	r.reader = topic.NewReader(r.applyRecord, func() { clear(r.states) })
	return r
}

func (r *HistoryReader) applyRecord(fetched *kgo.Record) error {
	topic := strings.TrimSuffix(string(fetched.Key), lockKeySuffix)
	if r.states[topic] == nil {
		r.states[topic] = &journalState{deadLetterTopic: topic}
	}
	return r.states[topic].applyRecord(fetched)
}

// ReadToEnd reads the journal's new records. A missing journal has none.
func (r *HistoryReader) ReadToEnd(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.reader.ReadToEnd(ctx)
	if err != nil && !compacted.IsMissing(err) {
		return fmt.Errorf("the replay journal %q: %w", r.journalName, err)
	}
	return nil
}

// History is an immutable record of the replays of one dead-letter topic. Its zero value has none.
type History struct {
	Version string // changes when a replay makes progress
	stored  history
}

// FindHistory returns the history of topic as of the last ReadToEnd. topicID and
// ranges describe the whole topic as it is now.
func (r *HistoryReader) FindHistory(topic string, topicID [16]byte, ranges map[int32]scan.OffsetRange) (History, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.states[topic]
	if state == nil {
		return History{}, nil
	}
	parsed, ok := parseHistory(state.entry, topicID, ranges)
	if !ok {
		return History{}, fmt.Errorf("the replay journal %q: the entry for %q has an unknown format: use a newer version of Hark", r.journalName, topic)
	}
	return History{string(state.entry), *parsed}, nil
}

// HasReplayed reports whether a replay has written deadLetter.
func (h History) HasReplayed(deadLetter *dlt.Record) bool {
	return deadLetter.Defect == "" && h.stored.hasReplayed(deadLetter)
}

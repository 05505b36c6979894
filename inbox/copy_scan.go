package inbox

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/sqldialect"
)

const refreshBatchSize = 1000

// copyScan refreshes the marks of the records of one topic that other topics have
// copies of. Most copies have no mark, since their records have failed. One round owns it.
type copyScan struct {
	pruner *pruner
	reader source.LogReader
	topic  string

	pendingKeys map[int64][]string // by scope
	parts       partAssembler
}

// refreshHeldMarks reads the retry, dead-letter and delay topics, and the topic itself if scansTopic is set.
func (s *copyScan) refreshHeldMarks(ctx context.Context, scansTopic bool, topicID [16]byte) error {
	names, err := s.reader.ListTopics(ctx)
	if err != nil {
		return err
	}
	topics := &s.pruner.config.Topics
	deadLetterTopic, delayTopic := topics.NameDeadLetterTopic(s.topic), delay.TopicName(topics.Group, s.topic)
	for _, name := range names {
		var visit func(*record.Raw) error
		switch {
		case name == s.topic && scansTopic:
			visit = func(r *record.Raw) error { return s.refreshMark(ctx, r, topicID) }
		case name == s.topic:
			continue
		case name == delayTopic:
			visit = func(r *record.Raw) error { return s.visitDelayEntry(ctx, r) }
		case name == deadLetterTopic, deadletter.IsRetryTopic(name, s.topic):
			visit = func(r *record.Raw) error { return s.visitFailedRecord(ctx, r) }
		default:
			continue
		}
		if err := s.reader.ReadLog(ctx, name, visit); err != nil {
			return fmt.Errorf("finding the records that topic %q holds: %w", name, err)
		}
	}
	for scope := range s.pendingKeys {
		if err := s.flushKeys(ctx, scope); err != nil {
			return err
		}
	}
	return nil
}

// visitDelayEntry fails for an entry that it cannot read, which a later release may have written.
func (s *copyScan) visitDelayEntry(ctx context.Context, stored *record.Raw) error {
	entry, err := delay.DecodeEntry(stored.Key, stored.Value)
	if err != nil {
		return fmt.Errorf("the entry at offset %d: %w", stored.Offset, err)
	}
	if entry == nil {
		return nil
	}
	return s.refreshMark(ctx, &entry.Record, entry.TopicID)
}

// visitFailedRecord skips a dead letter or a retry that is malformed, and so cannot be replayed.
func (s *copyScan) visitFailedRecord(ctx context.Context, stored *record.Raw) error {
	content, isComplete := s.parts.assemble(deadletter.DeadLetter{Key: stored.Key, Value: stored.Value, Headers: stored.Headers})
	if !isComplete {
		return nil
	}
	content, _ = deadletter.RestoreKey(content) // unchanged after an error
	origin, _, hasOrigin := deadletter.ReadHeaders(content.Headers)
	if !hasOrigin || origin.Topic != s.topic {
		return nil
	}
	return s.refreshMark(ctx, &record.Raw{
		Topic: origin.Topic, Partition: origin.Partition, Offset: origin.Offset, Timestamp: origin.Timestamp,
		Key: content.Key, Value: content.Value, Tombstone: content.Value == nil, Headers: content.Headers,
	}, origin.TopicID)
}

func (s *copyScan) refreshMark(ctx context.Context, r *record.Raw, topicID [16]byte) error {
	id, ok := s.tryIdentifyRecord(r, topicID)
	if !ok {
		return nil
	}
	s.pendingKeys[id.scope] = append(s.pendingKeys[id.scope], id.key)
	if id.topicID != 0 {
		s.pendingKeys[id.scope] = append(s.pendingKeys[id.scope], id.qualifyKey())
	}
	if len(s.pendingKeys[id.scope]) < refreshBatchSize {
		return nil
	}
	return s.flushKeys(ctx, id.scope)
}

// tryIdentifyRecord returns false if the MessageID function panics, as it did when the record failed.
func (s *copyScan) tryIdentifyRecord(r *record.Raw, topicID [16]byte) (id identity, ok bool) {
	defer func() { ok = recover() == nil }()
	return s.pruner.identifier.identifyRecord(r, topicID), true
}

func (s *copyScan) flushKeys(ctx context.Context, scope int64) error {
	keys := sqldialect.FormatList(s.pendingKeys[scope])
	delete(s.pendingKeys, scope)
	if err := s.pruner.execute(ctx, nil, s.pruner.schema.refreshMarks, scope, keys); err != nil {
		return fmt.Errorf("refreshing marks: %w", err)
	}
	return nil
}

// partAssembler has the values of the split dead letters that are incomplete so far, by part index.
type partAssembler map[uuid.UUID]map[int][]byte

// assemble returns content if it is not a part, and the whole dead letter if it is the last one missing.
func (a partAssembler) assemble(content deadletter.DeadLetter) (whole deadletter.DeadLetter, isComplete bool) {
	part, isPart, err := deadletter.ReadPart(content.Headers)
	if !isPart || err != nil {
		return content, err == nil
	}
	if a[part.ID] == nil {
		a[part.ID] = map[int][]byte{}
	}
	received := a[part.ID]
	received[part.Index] = content.Value
	if len(received) < part.Count {
		return content, false
	}
	delete(a, part.ID)
	values := make([][]byte, part.Count)
	for index := range values {
		values[index] = received[index]
	}
	whole, err = deadletter.Join(values)
	return whole, err == nil
}

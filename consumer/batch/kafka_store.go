package batch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka/compacted"
	"github.com/hark-go/hark/listener"
)

// kafkaStore is the default Store: one job's [jobState] in a compacted topic.
// Unlike a group's offsets, that never expires.
type kafkaStore struct {
	topic     *compacted.Topic
	topicName string
	writer    *checkpointWriter
	job       string
	writerID  string // distinguishes this worker's keys from the others'

	mu     sync.Mutex // held while reading the topic; guards the fields below
	reader *compacted.Reader
	state  *jobState
}

// newKafkaStore does no I/O. The caller must call stopWriteLoop on the store's writer.
func newKafkaStore(cl *kgo.Client, topicName, job string) *kafkaStore {
	s := &kafkaStore{topicName: topicName, job: job, writerID: uuid.NewString(), state: newJobState(job)}
	s.topic = compacted.NewTopic(cl, compacted.Config{
		Name:            topicName,
		Configs:         map[string]string{"min.compaction.lag.ms": "60000"},
		OptionalConfigs: map[string]string{"segment.bytes": "4194304"}, // hosted clusters require larger segments
	})
	s.reader = s.topic.NewReader(func(r *kgo.Record) error {
		s.state.applyRecord(r.Key, r.Value)
		return nil
	}, func() { s.state = newJobState(job) })
	s.writer = newCheckpointWriter(s.writeRecords)
	return s
}

func (s *kafkaStore) Create(ctx context.Context, plan Plan) error {
	var resetID string
	if err := s.readState(ctx, func(state *jobState) { resetID = state.resetID }); err != nil {
		return err
	}
	key := formatPlanKey(s.job, plan.ID)
	if err := s.writeRecords(ctx, stateRecord{key, &stateValue{Plan: plan.ID, Reset: resetID, Range: json.RawMessage(plan.Range)}}); err != nil {
		return err
	}
	var currentID string
	if err := s.readState(ctx, func(state *jobState) { currentID = state.plan.ID }); err != nil || currentID == "" || currentID == plan.ID {
		return err
	}
	// If the current plan's write was repeated, compaction would put this one first.
	return s.writeRecords(ctx, stateRecord{key: key})
}

func (s *kafkaStore) Load(ctx context.Context, _ string) (plan Plan, checkpoints Checkpoints, err error) {
	var decodeErr error
	err = s.readState(ctx, func(state *jobState) {
		plan, checkpoints, decodeErr = state.plan, maps.Clone(state.checkpoints), state.decodeErr
	})
	return plan, checkpoints, errors.Join(err, decodeErr)
}

// Claim does not fence. A previous owner's checkpoints remain valid, and the highest counts.
func (s *kafkaStore) Claim(ctx context.Context, plan Plan, _ []listener.TopicPartition) (Checkpoints, error) {
	current, checkpoints, err := s.Load(ctx, plan.Job)
	if err == nil && current.ID != plan.ID {
		err = errReset
	}
	return checkpoints, err
}

// Save queues its checkpoints, which are written while chunks of other partitions
// run. A partition's next chunk waits for them, so a crash repeats one at most.
func (s *kafkaStore) Save(ctx context.Context, plan Plan, moves []Move, work func(context.Context) error) error {
	for _, m := range moves {
		if err := s.awaitCheckpoint(ctx, m.TopicPartition); err != nil {
			return err
		}
	}
	if err := work(ctx); err != nil {
		return err
	}
	for _, m := range moves {
		value := &stateValue{Plan: plan.ID, Topic: m.Topic, Partition: m.Partition, Offset: m.To.Offset, Skipped: m.To.Skipped}
		s.writer.enqueueCheckpoint(m.TopicPartition, stateRecord{formatCheckpointKey(s.job, s.writerID, m.TopicPartition), value})
	}
	return nil
}

func (s *kafkaStore) awaitCheckpoint(ctx context.Context, tp listener.TopicPartition) error {
	return s.writer.awaitCheckpoint(ctx, tp)
}

func (s *kafkaStore) Reset(ctx context.Context, _ string) error {
	records := []stateRecord{{formatResetKey(s.job), &stateValue{Reset: uuid.NewString()}}}
	err := s.readState(ctx, func(state *jobState) {
		for key := range state.liveKeys {
			records = append(records, stateRecord{key: key})
		}
	})
	if err != nil {
		return err
	}
	return s.writeRecords(ctx, records...)
}

// ensureTopic creates the topic if it is missing, and rejects one that would lose state.
func (s *kafkaStore) ensureTopic(ctx context.Context) error {
	err := s.topic.Ensure(ctx)
	if policyErr, ok := errors.AsType[*compacted.PolicyError](err); ok {
		return fmt.Errorf("%w: state topic %q has cleanup.policy=%s, which would delete checkpoints: set it to compact", listener.ErrConfig, s.topicName, policyErr.Policy)
	}
	return s.wrapError(err)
}

// readState reads the topic to its end, and then calls inspect under mu.
func (s *kafkaStore) readState(ctx context.Context, inspect func(*jobState)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.reader.ReadToEnd(ctx)
	if _, isTooLarge := errors.AsType[*kgo.ErrDecompressTooLarge](err); isTooLarge {
		err = fmt.Errorf("%w: %w", ErrState, err)
	}
	if err == nil {
		inspect(s.state)
	}
	return s.wrapError(err)
}

// writeRecords returns nil once all in-sync replicas have records. After an
// error, any of them may have been written.
func (s *kafkaStore) writeRecords(ctx context.Context, records ...stateRecord) (err error) {
	encoded := make([]compacted.Record, len(records))
	for i, r := range records {
		encoded[i].Key = []byte(r.key)
		if r.value == nil {
			continue
		}
		r.value.Version = formatVersion
		encoded[i].Value, err = json.Marshal(r.value)
		if err != nil {
			return s.wrapError(err)
		}
	}
	_, err = s.topic.Append(ctx, encoded...)
	if errors.Is(err, listener.ErrTooLarge) {
		err = fmt.Errorf("%w: %w (raise its max.message.bytes)", listener.ErrConfig, err)
	}
	return s.wrapError(err)
}

// wrapError prefixes err with the name of the topic. It returns nil for nil.
func (s *kafkaStore) wrapError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("state topic %q: %w (grant Read and Write on it, and Create if it is missing)", s.topicName, err)
	}
	return fmt.Errorf("state topic %q: %w", s.topicName, err)
}

package batch

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/hark-go/hark/listener"
)

// stateRecord is a record of the state topic. A nil value is a tombstone.
type stateRecord struct {
	key   string
	value *stateValue
}

// stateValue is a reset, a plan or a checkpoint.
type stateValue struct {
	Version int             `json:"version"`
	Reset   string          `json:"reset,omitempty"` // a reset's ID, or that of the one before a plan
	Plan    string          `json:"plan,omitempty"`
	Range   json.RawMessage `json:"range,omitempty"`

	Topic     string `json:"topic,omitempty"`
	Partition int32  `json:"partition,omitempty"`
	Offset    int64  `json:"offset,omitempty"`
	Skipped   int64  `json:"skipped,omitempty"`
}

// Compaction keeps the last record of a key. So each proposed plan has a key of
// its own, and so has each writer's checkpoint. A job's name contains no tab.
func formatResetKey(job string) string        { return job + "\treset" }
func formatPlanKey(job, planID string) string { return job + "\tplan\t" + planID }
func formatCheckpointKey(job, writerID string, tp listener.TopicPartition) string {
	return fmt.Sprintf("%s\tcheckpoint\t%s\t%s", job, tp, writerID)
}

// jobState is one job's state, built from the records of the state topic: the
// first plan after the last reset, and that plan's highest checkpoints. It does
// no I/O, and is not safe for concurrent use.
type jobState struct {
	job       string
	keyPrefix []byte
	liveKeys  map[string]bool // those that a reset deletes

	resetID     string
	plan        Plan
	checkpoints Checkpoints
	decodeErr   error // of a record since the last reset
}

func newJobState(job string) *jobState {
	return &jobState{job: job, keyPrefix: []byte(job + "\t"), liveKeys: map[string]bool{}, checkpoints: Checkpoints{}}
}

// applyRecord ignores the records of other jobs.
func (s *jobState) applyRecord(key, data []byte) {
	if !bytes.HasPrefix(key, s.keyPrefix) {
		return
	}
	if data == nil {
		delete(s.liveKeys, string(key))
		return
	}
	isReset := string(key) == formatResetKey(s.job)
	if !isReset {
		s.liveKeys[string(key)] = true
	}
	var value stateValue
	switch err := unmarshalState(data, &value); {
	case err != nil:
		s.decodeErr = err
	case isReset:
		s.resetID, s.plan, s.checkpoints, s.decodeErr = value.Reset, Plan{}, Checkpoints{}, nil
	case value.Plan == "":
		s.decodeErr = fmt.Errorf("%w: a record has no plan ID", ErrState)
	case value.Range != nil:
		if s.plan.ID == "" && value.Reset == s.resetID {
			s.plan = Plan{s.job, value.Plan, string(value.Range)}
		}
	case value.Plan == s.plan.ID:
		if tp := (listener.TopicPartition{Topic: value.Topic, Partition: value.Partition}); value.Offset > s.checkpoints[tp].Offset {
			s.checkpoints[tp] = Checkpoint{Offset: value.Offset, Skipped: value.Skipped}
		}
	}
}

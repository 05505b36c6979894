package dispatch

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
)

type (
	taskScheduler = scheduler.Scheduler[taskState]
	task          = scheduler.Task[taskState]
	taskGroup     = scheduler.TaskGroup[taskState]
	partition     = scheduler.Partition[taskState]
)

// The reasons for which a record is taken from its handler.
var (
	errStopped        = fmt.Errorf("the listener stopped: %w", ack.ErrLost)
	errRevoked        = fmt.Errorf("the partition was revoked: %w", ack.ErrLost)
	errAttemptTimeout = fmt.Errorf("%w: %w", ack.ErrLost, record.ErrTimeLimit)
)

// taskState is the part of a task that only failures, timers and manual
// acknowledgments need. A task that is accepted at its first attempt has none.
// The container's mutex guards it.
type taskState struct {
	history failure.History
	lastErr error // of its latest failed attempt in this member

	dueAt       time.Time // the timerQueue owns dueAt and heapIndex
	heapIndex   int       // from 1; 0 when the task has no timer
	isReleasing bool      // its timer releases the task instead of queueing it

	move        moveState
	suspect     suspectState
	held        *heldFailure
	ack         *acknowledgment
	cancelWrite func() // cancels a write in progress, or a scheduled renewal
}

// ensureState returns t.State, which it allocates if necessary.
func ensureState(t *task) *taskState {
	if t.State == nil {
		t.State = new(taskState)
	}
	return t.State
}

// releaseResources ends the write and the acknowledgment of a finished task. lost
// is as for acknowledgment.endAttempt.
func (s *taskState) releaseResources(lost error) {
	if s.cancelWrite != nil {
		s.cancelWrite()
	}
	if s.ack != nil {
		s.ack.endAttempt(lost)
		s.ack = nil
	}
}

// endAcknowledgment ends the acknowledgment of an attempt whose handler has returned an error.
func (s *taskState) endAcknowledgment() {
	if s.ack != nil {
		s.ack.endAttempt(fmt.Errorf("%w: its attempt failed", ack.ErrSettled))
		s.ack = nil
	}
}

// viewNextAttempt returns the record of t as its next attempt sees it.
func viewNextAttempt(t *task) *record.Raw {
	state := t.State
	if state == nil || state.history.FailureCount == 0 && state.history.ReleaseCount == 0 {
		return t.Record()
	}
	r := *t.Record()
	r.Attempt += state.history.FailureCount
	r.DeliveryCount += int16(state.history.ReleaseCount)
	return &r
}

// resolveSourceTopic returns the listener's topic that the record of t first came from.
func resolveSourceTopic(t *task) string {
	if queue := t.Group.Queue; queue != nil {
		return queue.States[t.Index].SourceTopic
	}
	return cmp.Or(t.Group.Partition.SourceTopic, t.Record().Topic)
}

// getTopicID returns the ID of the topic that the record of t names.
func getTopicID(t *task) [16]byte {
	if queue := t.Group.Queue; queue != nil {
		return queue.States[t.Index].TopicID
	}
	return t.Group.TopicID
}

package scheduler

import (
	"hash/maphash"
	"iter"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Stage is the state of a record between its delivery and its settlement.
type Stage uint8

// The stages of a [Task].
const (
	Queued   Stage = iota // waits for a handler, or for its predecessor
	Active                // a handler or a Poll caller has it
	Delayed               // waits for its timer
	Writing               // waits for the broker to confirm its output, dead letter, retry or delay entry
	Settling              // has its Outcome, and waits for the writes of its predecessors
	Done
)

func (s Stage) isWaiting() bool { return s == Delayed || s == Writing || s == Settling }

// Task is the scheduling state of one record. S is the caller's own state for it.
type Task[S any] struct {
	Group *TaskGroup[S]
	State *S // the scheduler does not use it

	link      *Task[S] // its predecessor while it is blocked, and otherwise the next task of its ready list
	successor *Task[S] // the next task of its ordered queue
	keyHash   uint64   // zero unless its key orders it

	Index int32 // in Group.Records

	// BatchLimit, when positive, is the size of the largest batch that may contain the task.
	BatchLimit int32

	// The scheduler uses neither of these.
	Outcome ack.Outcome // zero until it is chosen
	IsHeld  bool        // the task is in Group.Partition.Held

	isUnordered     bool // it is out of its ordered queue, or leaves it once it is not running
	byteCount       int32
	stage           Stage
	isRunning       bool
	isInPausedTasks bool // of its partition, in which it stays if it leaves Queued
	isBlocked       bool
}

// Record returns the task's record as it was delivered.
func (t *Task[S]) Record() *record.Raw { return &t.Group.Records[t.Index] }

// Stage returns the task's stage, which [Scheduler.SetStage] changes.
func (t *Task[S]) Stage() Stage { return t.stage }

// IsRunning reports whether the task's handler has yet to return, in any stage.
func (t *Task[S]) IsRunning() bool { return t.isRunning }

// IsBlocked reports whether the task has a predecessor in its ordered queue.
func (t *Task[S]) IsBlocked() bool { return t.isBlocked }

// IsOrdered reports whether the task is in an ordered queue, and is to stay there.
func (t *Task[S]) IsOrdered() bool {
	return !t.isUnordered && (t.keyHash != 0 || t.Group.Partition.order == source.ByPartition)
}

// LeaveOrder lets the successors of the task run before it is Done. Call it before
// [Scheduler.Add], or for a task that is not blocked and before [Scheduler.SetStage].
func (t *Task[S]) LeaveOrder() { t.isUnordered = true }

// Tenant returns the task's element of Group.Tenants, or zero if there are none.
func (t *Task[S]) Tenant() uint64 {
	if t.Group.Tenants == nil {
		return 0
	}
	return t.Group.Tenants[t.Index]
}

// ClearRunning replaces [Scheduler.EndAttempt] for a caller that calls
// [Scheduler.SetStage] next.
func (t *Task[S]) ClearRunning() { t.isRunning = false }

// IsFinalDelivery reports whether DeliveryCount has reached a nonzero
// DeliveryLimit, so that the broker drops the record unless it is settled now.
func (t *Task[S]) IsFinalDelivery() bool {
	return t.Group.DeliveryLimit > 0 && int(t.Record().DeliveryCount) >= t.Group.DeliveryLimit
}

// TaskGroup is a chunk with one task for each of its records.
type TaskGroup[S any] struct {
	*source.Chunk
	Tasks     []Task[S]
	Partition *Partition[S]     // set by Scheduler.Add
	ArrivedAt time.Time         // set by Scheduler.Add
	Tenants   []uint64          // one for each task; with fairness the caller sets it before Scheduler.Add
	Keyed     source.KeyedClaim // Claim, if it is one and the order is source.ByKey
	Scheduled []int             // the indexes of the records that have record.NotBeforeHeader

	inFlight int
}

var keySeed = maphash.MakeSeed()

// NewTaskGroup builds the tasks of chunk, and raises Attempt to 1 in its records.
// It uses no scheduler, so the caller needs no lock.
func NewTaskGroup[S any](chunk *source.Chunk, order source.Order) *TaskGroup[S] {
	group := &TaskGroup[S]{Chunk: chunk, Tasks: make([]Task[S], len(chunk.Records)), inFlight: len(chunk.Records)}
	if order == source.ByKey {
		group.Keyed, _ = chunk.Claim.(source.KeyedClaim)
	}
	for i := range group.Tasks {
		r, t := &chunk.Records[i], &group.Tasks[i]
		r.Attempt = max(r.Attempt, 1)
		t.Group, t.Index, t.byteCount = group, int32(i), int32(len(r.Key)+len(r.Value))
		isScheduled := false
		for _, header := range r.Headers {
			t.byteCount += int32(len(header.Key) + len(header.Value))
			isScheduled = isScheduled || header.Key == record.NotBeforeHeader
		}
		if isScheduled {
			group.Scheduled = append(group.Scheduled, i)
		}
		if order == source.ByKey && r.Key != nil {
			// A collision in 63 bits only makes two keys share an ordered queue.
			t.keyHash = maphash.Bytes(keySeed, r.Key) | 1
		}
	}
	return group
}

// Unfinished yields the tasks of g that are not Done. The loop may change their stages.
func (g *TaskGroup[S]) Unfinished() iter.Seq[*Task[S]] {
	return func(yield func(*Task[S]) bool) {
		for i := range g.Tasks {
			if t := &g.Tasks[i]; t.stage != Done && t.Group == g && !yield(t) { // see Scheduler.TransferTask
				return
			}
		}
	}
}

// removeTask counts one task of g as finished or transferred.
func (g *TaskGroup[S]) removeTask() {
	g.Partition.inFlight--
	g.inFlight--
	if g.inFlight == 0 {
		delete(g.Partition.groups, g.Chunk)
	}
}

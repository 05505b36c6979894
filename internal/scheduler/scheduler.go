// Package scheduler decides which records may run next, and how many to
// prefetch. It does no I/O and has no lock: the caller serializes all calls.
//
//	var s scheduler.Scheduler[state]
//	s.Add(s.AddPartition(tp, order), scheduler.NewTaskGroup[state](chunk, order), now)
//	tasks, _ := s.Peek(nil, maxRecords, maxBytes)
//	s.Start(tasks, nil)
//	for _, t := range tasks { // after the handler has returned
//		s.SetStage(t, scheduler.Done)
//		s.EndAttempt(t)
//	}
package scheduler

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Scheduler has the tasks that are in flight. Tasks that must keep their order
// form an ordered queue, and only the head of each is in the ready list. The zero
// value is an empty Scheduler.
type Scheduler[S any] struct {
	ready       readyList[S]
	partitions  map[record.TopicPartition]*Partition[S]
	queuedCount int
	queuedBytes int
	inFlight    int

	waitingCount     int // the tasks that are Delayed, Writing or Settling
	queuedEntryCount int // of queuedCount, the tasks from the delay queue

	fair         *fairQueue[S] // replaces ready; nil without fairness
	mixesTenants bool
}

// pushReady appends t to the ready list, or to pausedTasks if its partition is paused.
func (s *Scheduler[S]) pushReady(t *Task[S]) {
	switch p := t.Group.Partition; {
	case p.isPaused:
		p.addPausedTask(t)
	case s.fair != nil:
		s.fair.pushBack(t)
	default:
		s.ready.pushBack(t)
	}
}

// FirstReady returns the task that would run next, or nil.
func (s *Scheduler[S]) FirstReady() *Task[S] {
	if s.fair != nil {
		return s.fair.getFirstTask()
	}
	return s.ready.head
}

// QueuedEntryCount returns how many of the Queued tasks are from the delay queue.
func (s *Scheduler[S]) QueuedEntryCount() int { return s.queuedEntryCount }

// QueuedCount returns the number of Queued tasks, ready or not.
func (s *Scheduler[S]) QueuedCount() int { return s.queuedCount }

// WaitingCount returns the number of tasks that wait for a timer or a write.
func (s *Scheduler[S]) WaitingCount() int { return s.waitingCount }

// QueuedBytes returns the size of the keys, values and headers of the Queued tasks.
func (s *Scheduler[S]) QueuedBytes() int { return s.queuedBytes }

// InFlight returns the number of tasks that are not Done or are still running.
func (s *Scheduler[S]) InFlight() int { return s.inFlight }

// FindPartition returns the state of tp, or nil.
func (s *Scheduler[S]) FindPartition(tp record.TopicPartition) *Partition[S] { return s.partitions[tp] }

// Partitions yields every partition that has been added and not removed.
func (s *Scheduler[S]) Partitions() iter.Seq[*Partition[S]] { return maps.Values(s.partitions) }

// AddPartition creates the state of tp.
func (s *Scheduler[S]) AddPartition(tp record.TopicPartition, order source.Order) *Partition[S] {
	if s.partitions == nil {
		s.partitions = map[record.TopicPartition]*Partition[S]{}
	}
	p := &Partition[S]{TopicPartition: tp, order: order, groups: map[*source.Chunk]*TaskGroup[S]{}}
	s.partitions[tp] = p
	return p
}

// RemovePartition removes p. It returns false if p has been removed or replaced already.
func (s *Scheduler[S]) RemovePartition(p *Partition[S]) bool {
	if s.partitions[p.TopicPartition] != p {
		return false
	}
	delete(s.partitions, p.TopicPartition)
	return true
}

// Add queues the tasks of group, which arrived at now, behind those of p.
func (s *Scheduler[S]) Add(p *Partition[S], group *TaskGroup[S], now time.Time) {
	p.addGroup(group, now)
	s.inFlight += group.inFlight
	for i := range group.Tasks {
		t := &group.Tasks[i]
		s.countQueued(t, 1)
		var predecessor *Task[S]
		switch {
		case t.isUnordered:
			t.keyHash = 0 // or unlinkTask would remove the tail of its key
		case p.order == source.ByPartition:
			predecessor, p.tail = p.tail, t
		case t.keyHash != 0:
			predecessor = p.tailByKey.swapTail(t)
		}
		if predecessor == nil {
			s.pushReady(t)
		} else {
			predecessor.successor, t.link, t.isBlocked = t, predecessor, true
		}
	}
}

// Peek appends to the empty slice tasks those that may run next, in order, up to
// maxRecords and maxBytes. The first may exceed maxBytes. isFull reports that a
// limit was reached.
func (s *Scheduler[S]) Peek(tasks []*Task[S], maxRecords, maxBytes int) (_ []*Task[S], isFull bool) {
	limits := peekLimits{maxRecords, maxBytes}
	switch {
	case s.fair != nil && s.mixesTenants:
		return s.fair.peekTasks(tasks, s.fair.turnCount, limits)
	case s.fair != nil:
		return s.fair.peekTasks(tasks, min(s.fair.turnCount, 1), limits)
	}
	for head := s.ready.head; head != nil; head = head.link {
		for t := head; t != nil && t.stage == Queued; t = t.successor {
			if !limits.admitTask(len(tasks), t.BatchLimit, t.byteCount) {
				return tasks, true
			}
			tasks = append(tasks, t)
		}
	}
	return tasks, len(tasks) >= limits.maxRecords || limits.maxBytes <= 0
}

// Start makes the tasks that Peek has just returned Active and running. With
// fairness it appends their tenants to tenants, for EndUnit.
func (s *Scheduler[S]) Start(tasks []*Task[S], tenants []uint64) []uint64 {
	for _, t := range tasks {
		s.countQueued(t, -1)
		t.stage, t.isRunning = Active, true
	}
	if s.fair != nil {
		return s.fair.startTasks(tasks, tenants)
	}
	for s.ready.head != nil && s.ready.head.stage != Queued {
		s.ready.popFront()
	}
	return tenants
}

// UndoStart returns tasks that never ran to the front of the ready list.
func (s *Scheduler[S]) UndoStart(tasks []*Task[S]) {
	for _, t := range slices.Backward(tasks) {
		t.stage, t.isRunning = Queued, false
		s.countQueued(t, 1)
		switch {
		case t.isBlocked:
		case t.Group.Partition.isPaused:
			s.pushReady(t)
		case s.fair != nil:
			s.fair.pushFront(t)
		default:
			s.ready.pushFront(t)
		}
	}
}

// SetStage changes the stage of t. A running task is requeued or removed only at
// EndAttempt. After moving tasks out of Queued, call RebuildReadyList.
func (s *Scheduler[S]) SetStage(t *Task[S], stage Stage) {
	if t.stage == Queued {
		s.countQueued(t, -1)
	} else if t.stage.isWaiting() {
		s.waitingCount--
	}
	t.stage = stage
	if stage == Queued {
		s.countQueued(t, 1)
	} else if stage.isWaiting() {
		s.waitingCount++
	}
	if !t.isRunning {
		s.applyStage(t)
	}
}

// EndAttempt records that the handler of t is no longer running.
func (s *Scheduler[S]) EndAttempt(t *Task[S]) {
	t.isRunning = false
	s.applyStage(t)
}

// applyStage requeues, unlinks or removes t, which is not running, as its state requires.
func (s *Scheduler[S]) applyStage(t *Task[S]) {
	if t.stage == Done {
		t.Group.removeTask()
		s.inFlight--
	}
	if t.stage == Done || t.isUnordered {
		s.unlinkTask(t)
	}
	if t.stage == Queued && !t.isBlocked {
		s.pushReady(t)
	}
}

// unlinkTask takes t out of its ordered queue and unblocks its successor. A task
// leaves the middle of an ordered queue only while its partition is drained.
func (s *Scheduler[S]) unlinkTask(t *Task[S]) {
	switch p, successor := t.Group.Partition, t.successor; {
	case successor != nil:
		t.successor, successor.link, successor.isBlocked = nil, nil, t.isBlocked
		if successor.stage == Queued && !successor.isRunning && !successor.isBlocked && !p.IsClosing {
			s.pushReady(successor)
		}
	case p.tail == t:
		p.tail = nil
	case t.keyHash != 0:
		p.tailByKey.deleteKey(t.keyHash)
	}
	t.keyHash = 0
}

// RebuildReadyList removes from the ready list the tasks that are no longer
// Queued, and those of paused partitions.
func (s *Scheduler[S]) RebuildReadyList() {
	isReady := func(t *Task[S]) bool {
		p := t.Group.Partition
		if t.stage == Queued && p.isPaused {
			p.addPausedTask(t)
		}
		return t.stage == Queued && !p.isPaused
	}
	if s.fair != nil {
		s.fair.filterTasks(isReady)
	} else {
		s.ready.filterTasks(isReady)
	}
}

// SetPaused sets whether the tasks of p are kept out of the ready list.
func (s *Scheduler[S]) SetPaused(p *Partition[S], isPaused bool) {
	pausedTasks := p.pausedTasks
	p.isPaused, p.pausedTasks = isPaused, nil
	for _, t := range pausedTasks {
		t.isInPausedTasks = false
		if t.stage == Queued {
			s.pushReady(t)
		}
	}
	s.RebuildReadyList()
}

// TransferTask makes t, which is unfinished and in an unordered partition, the
// only task of chunk in p. chunk.Records must alias the record of t.
func (s *Scheduler[S]) TransferTask(t *Task[S], p *Partition[S], chunk *source.Chunk, now time.Time) {
	previous, index := t.Group, t.Index
	group := &TaskGroup[S]{Chunk: chunk, Tasks: previous.Tasks[index : index+1], inFlight: 1}
	if previous.Tenants != nil {
		group.Tenants = previous.Tenants[index : index+1]
	}
	if t.stage == Queued && previous.Queue == nil && chunk.Queue != nil {
		s.queuedEntryCount++
	}
	previous.removeTask()
	p.addGroup(group, now)
	t.Group, t.Index = group, 0
	if paused := &previous.Partition.pausedTasks; t.isInPausedTasks {
		*paused, t.isInPausedTasks = slices.DeleteFunc(*paused, func(other *Task[S]) bool { return other == t }), false
		if t.stage == Queued {
			s.pushReady(t)
		}
	}
}

func (s *Scheduler[S]) countQueued(t *Task[S], delta int) {
	s.queuedCount += delta
	s.queuedBytes += delta * int(t.byteCount)
	if t.Group.Queue != nil {
		s.queuedEntryCount += delta
	}
}

package dispatch

import (
	"container/heap"
	"time"
)

// timerQueue serves every deadline of a run with one timer. The container's mutex
// guards it, except that the timer loop receives from timer.C.
type timerQueue struct {
	timer    *time.Timer
	armedFor time.Time
	tasks    taskHeap
}

// newTimerQueue returns a queue whose timer has expired.
func newTimerQueue() *timerQueue { return &timerQueue{timer: time.NewTimer(0)} }

// wakeBy makes the timer expire no later than deadline.
func (q *timerQueue) wakeBy(now, deadline time.Time) {
	if deadline.Before(q.armedFor) {
		q.resetTimer(now, deadline)
	}
}

// resetTimer makes the timer expire at deadline. It must follow each expiry.
func (q *timerQueue) resetTimer(now, deadline time.Time) {
	q.armedFor = deadline
	q.timer.Reset(deadline.Sub(now))
}

// scheduleTask adds t, which must not be in the queue.
func (q *timerQueue) scheduleTask(now time.Time, t *task, dueAt time.Time) {
	ensureState(t).dueAt = dueAt
	heap.Push(&q.tasks, t)
	q.wakeBy(now, dueAt)
}

// cancelTask removes t, which has a State, if it is in the queue.
func (q *timerQueue) cancelTask(t *task) {
	if index := t.State.heapIndex; index > 0 {
		heap.Remove(&q.tasks, index-1)
	}
}

// replaceTask gives t the timer, if any, of the task whose State it has taken.
func (q *timerQueue) replaceTask(t *task) {
	if t.State != nil && t.State.heapIndex > 0 {
		q.tasks[t.State.heapIndex-1] = t
	}
}

// popDueTask removes and returns the earliest task that is due at now. If there
// is none, it arms the timer for the next task and returns nil.
func (q *timerQueue) popDueTask(now time.Time) *task {
	if len(q.tasks) == 0 {
		return nil
	}
	if dueAt := q.tasks[0].State.dueAt; dueAt.After(now) {
		q.wakeBy(now, dueAt)
		return nil
	}
	return heap.Pop(&q.tasks).(*task)
}

// taskHeap is a min-heap by dueAt.
type taskHeap []*task

func (h taskHeap) Len() int           { return len(h) }
func (h taskHeap) Less(i, j int) bool { return h[i].State.dueAt.Before(h[j].State.dueAt) }

func (h taskHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].State.heapIndex, h[j].State.heapIndex = i+1, j+1
}

func (h *taskHeap) Push(element any) {
	t := element.(*task)
	*h = append(*h, t)
	t.State.heapIndex = len(*h)
}

func (h *taskHeap) Pop() any {
	lastIndex := len(*h) - 1
	t := (*h)[lastIndex]
	(*h)[lastIndex], *h = nil, (*h)[:lastIndex]
	t.State.heapIndex = 0
	return t
}

package dispatch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/record"
)

// A worker takes several records at once when handlers are so fast that the mutex
// would cost more than they do. If one of them is slow, the timer loop requeues
// the others after truncateAfter.
const (
	targetWorkUnitDuration = 100 * time.Microsecond
	maxWorkUnitSize        = 512
	truncateAfter          = 2 * time.Millisecond
	truncatedCursor        = 1 << 30
)

// workUnit is the records that one worker has taken. The worker advances cursor,
// and reads calls and records without the container's mutex, which guards the rest.
type workUnit struct {
	calls   []callContext // one for each of records, or one for a batch
	records []*record.Raw
	cursor  atomic.Int32 // how many of records have been started, or truncatedCursor

	tasks         []*task
	current       []*task // those of tasks that are neither finished nor requeued
	currentIndex  int     // of current in tasks
	tenants       []uint64
	index         int // in workerPool.units
	startedAt     time.Time
	cancel        context.CancelCauseFunc
	ack           *acknowledgment
	attempt       failure.Attempt
	suspect       *suspectAttempt // nil unless its one task is a suspect
	isTruncatable bool            // it has several tasks, which the handler receives one at a time
	isInterrupted bool            // its result is void
	isTimedOut    bool
	isAbandoned   bool
}

// runHandler calls handle for each record in turn, until one fails or the unit is truncated.
func (u *workUnit) runHandler(handle func(context.Context, []*record.Raw) error) error {
	for count := int(u.cursor.Add(1)); count <= len(u.records); count = int(u.cursor.Add(1)) {
		call := &u.calls[count-1]
		if err := handle(call, u.records[count-1:count:count]); err != nil || call.hasFailed.Load() {
			return call.resolveResult(err, false)
		}
	}
	return nil
}

// truncateTasks leaves u with only the task that its handler is in. It returns the
// tasks before that one, and those after it.
func (u *workUnit) truncateTasks() (succeeded, unstarted []*task) {
	u.isTruncatable = false
	startedCount := min(int(u.cursor.Swap(truncatedCursor)), len(u.tasks))
	succeededCount := max(startedCount-1, 0)
	u.current, u.currentIndex = u.tasks[succeededCount:startedCount], succeededCount
	return u.tasks[:succeededCount], u.tasks[startedCount:]
}

// adjustWorkUnitSize returns the size that follows size, after a unit of taskCount
// tasks has run for elapsed.
func adjustWorkUnitSize(size, taskCount int, elapsed time.Duration, hasFailed bool) int {
	switch {
	case elapsed > 4*targetWorkUnitDuration, hasFailed: // a failure requeues the rest of its unit
		return max(size/2, 1)
	case elapsed < targetWorkUnitDuration && taskCount >= size:
		return min(size*2, maxWorkUnitSize)
	}
	return size
}

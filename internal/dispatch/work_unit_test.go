package dispatch

import (
	"context"
	"testing"

	"github.com/hark-go/hark/internal/record"
)

func TestTruncatedWorkUnitStartsNoFurtherRecord(t *testing.T) {
	t.Parallel()
	const taskCount = 4
	for truncateAt := 1; truncateAt <= taskCount; truncateAt++ {
		u := &workUnit{records: make([]*record.Raw, taskCount), tasks: make([]*task, taskCount), calls: make([]callContext, taskCount)}
		var succeeded, unstarted []*task
		callCount := 0
		err := u.runHandler(func(context.Context, []*record.Raw) error {
			callCount++
			if callCount == truncateAt {
				succeeded, unstarted = u.truncateTasks()
			}
			return nil
		})
		if err != nil || callCount != truncateAt || len(succeeded) != truncateAt-1 || len(u.current) != 1 || len(unstarted) != taskCount-truncateAt {
			t.Errorf("truncated in call %d: %d calls, %d succeeded, %d current, %d unstarted, error %v",
				truncateAt, callCount, len(succeeded), len(u.current), len(unstarted), err)
		}
	}
}

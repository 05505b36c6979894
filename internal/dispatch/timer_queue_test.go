package dispatch

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

func TestTimerQueueYieldsEachTaskAtItsDeadline(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random, queue := rand.New(rand.NewPCG(seed, 0)), newTimerQueue()
			queue.resetTimer(time.Now(), time.Now().Add(time.Hour))
			tasks, deadlines := make([]task, 50), map[*task]time.Time{}
			for step := 0; step < 200 || len(deadlines) > 0; step++ {
				// Schedule, reschedule or cancel a task between two expiries.
				for i := 0; step < 200 && i < 3; i++ {
					selected := &tasks[random.IntN(len(tasks))]
					ensureState(selected)
					queue.cancelTask(selected)
					delete(deadlines, selected)
					if random.IntN(4) > 0 {
						deadlines[selected] = time.Now().Add(time.Duration(random.IntN(100)) * time.Millisecond)
						queue.scheduleTask(time.Now(), selected, deadlines[selected])
					}
				}
				now := <-queue.timer.C
				queue.resetTimer(now, now.Add(time.Hour))
				for due := queue.popDueTask(now); due != nil; due = queue.popDueTask(now) {
					if expected := deadlines[due]; !now.Equal(expected) {
						t.Fatalf("seed %d: a task was due at %v, expected %v", seed, now, expected)
					}
					delete(deadlines, due)
				}
				if len(queue.tasks) != len(deadlines) {
					t.Fatalf("seed %d: %d tasks are queued, expected %d", seed, len(queue.tasks), len(deadlines))
				}
			}
		})
	}
}

package scheduler

import "github.com/hark-go/hark/internal/source"

// CountQueue returns the length of the ordered queue from t on.
func (t *Task[S]) CountQueue() (taskCount int) {
	for ; t != nil; t = t.successor {
		taskCount++
	}
	return taskCount
}

// ReplaceTasks gives the positions and states of the tasks at indexes to new tasks of
// chunk, which has copies of their records, so that nothing in s refers to them. They
// become Done. Each must be ordered by its key, not running, and either blocked or
// Delayed, in a partition that is not closing.
func (s *Scheduler[S]) ReplaceTasks(group *TaskGroup[S], indexes []int, chunk *source.Chunk) *TaskGroup[S] {
	p := group.Partition
	replacement := &TaskGroup[S]{Chunk: chunk, Tasks: make([]Task[S], len(indexes)), inFlight: len(indexes)}
	replacement.Keyed, _ = chunk.Claim.(source.KeyedClaim)
	p.addGroup(replacement, group.ArrivedAt)
	for i, index := range indexes {
		previous, t := &group.Tasks[index], &replacement.Tasks[i]
		*t, *previous = *previous, Task[S]{Group: group, Index: previous.Index, stage: Done}
		t.Group, t.Index = replacement, int32(i)
		if t.isBlocked {
			t.link.successor = t
		}
		if t.successor != nil {
			t.successor.link = t
		} else {
			p.tailByKey.swapTail(t)
		}
		group.removeTask()
	}
	return replacement
}

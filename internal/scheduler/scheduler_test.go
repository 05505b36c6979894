package scheduler_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

type task = scheduler.Task[struct{}]

// fixture is a scheduler with two partitions, and a model of its unfinished tasks.
type fixture struct {
	scheduler.Scheduler[struct{}]
	order      source.Order
	partitions [2]*scheduler.Partition[struct{}]
	unfinished []*task // in the order of delivery
}

func newFixture(order source.Order) *fixture {
	f := &fixture{order: order}
	for i := range f.partitions {
		f.partitions[i] = f.AddPartition(record.TopicPartition{Topic: "t", Partition: int32(i)}, order)
	}
	return f
}

// deliverKeys adds a record of 10 bytes for each key. Zero stands for a null key.
func (f *fixture) deliverKeys(partition int, keys ...byte) {
	chunk := new(source.Chunk)
	for _, key := range keys {
		r := record.Raw{Topic: "t", Partition: int32(partition), Value: make([]byte, 10)}
		if key != 0 {
			r.Key, r.Value = []byte{key}, r.Value[1:]
		}
		chunk.Records = append(chunk.Records, r)
	}
	group := scheduler.NewTaskGroup[struct{}](chunk, f.order)
	f.Add(f.partitions[partition], group, time.Time{})
	for i := range group.Tasks {
		f.unfinished = append(f.unfinished, &group.Tasks[i])
	}
}

// listPredecessors returns the unfinished tasks that must be handled before t.
func (f *fixture) listPredecessors(t *task) []*task {
	r := t.Record()
	return slices.DeleteFunc(slices.Clone(f.unfinished[:slices.Index(f.unfinished, t)]), func(earlier *task) bool {
		hasSameKey := r.Key != nil && slices.Equal(r.Key, earlier.Record().Key)
		return earlier.Record().Partition != r.Partition || f.order == source.Unordered || f.order == source.ByKey && !hasSameKey
	})
}

func (f *fixture) finishTasks(tasks []*task) {
	for _, t := range tasks {
		f.SetStage(t, scheduler.Done)
		f.EndAttempt(t)
	}
	f.unfinished = slices.DeleteFunc(f.unfinished, func(t *task) bool { return t.Stage() == scheduler.Done })
}

// replaceBlocked replaces the tasks of group that wait for their key.
func (f *fixture) replaceBlocked(group *scheduler.TaskGroup[struct{}]) {
	chunk := new(source.Chunk)
	var indexes []int
	for t := range group.Unfinished() {
		if t.IsBlocked() && !t.IsRunning() {
			indexes, chunk.Records = append(indexes, int(t.Index)), append(chunk.Records, *t.Record())
		}
	}
	if len(indexes) == 0 {
		return
	}
	replacement := f.ReplaceTasks(group, indexes, chunk)
	for i, index := range indexes {
		f.unfinished[slices.Index(f.unfinished, &group.Tasks[index])] = &replacement.Tasks[i]
	}
}

func (f *fixture) assertMatchesModel(t *testing.T) {
	t.Helper()
	queuedCount, waitingCount, hasReady := 0, 0, false
	for _, unfinished := range f.unfinished {
		if stage := unfinished.Stage(); stage != scheduler.Queued && stage != scheduler.Active && stage != scheduler.Done {
			waitingCount++
		}
		if unfinished.Stage() == scheduler.Queued {
			queuedCount++
			hasReady = hasReady || !unfinished.Group.Partition.IsPaused() && len(f.listPredecessors(unfinished)) == 0
		}
	}
	actual := fmt.Sprint(f.InFlight(), f.QueuedCount(), f.QueuedBytes(), f.WaitingCount(), f.FirstReady() != nil)
	if expected := fmt.Sprint(len(f.unfinished), queuedCount, 10*queuedCount, waitingCount, hasReady); actual != expected {
		t.Fatalf("in flight, queued, queued bytes, waiting and ready are %s, expected %s", actual, expected)
	}
}

func (f *fixture) startTasks(t *testing.T, maxRecords int) []*task {
	t.Helper()
	tasks, _ := f.Peek(nil, maxRecords, math.MaxInt)
	for i, started := range tasks {
		if started.Group.Partition.IsPaused() {
			t.Fatal("a task of a paused partition started")
		}
		for _, predecessor := range f.listPredecessors(started) {
			if !slices.Contains(tasks[:i], predecessor) {
				t.Fatal("a task started before its predecessor")
			}
		}
	}
	f.Start(tasks, nil)
	return tasks
}

func TestRandomOperationsKeepOrderAndCounts(t *testing.T) {
	t.Parallel()
	for _, order := range []source.Order{source.ByPartition, source.ByKey, source.Unordered} {
		for seed := range uint64(20) {
			t.Run(fmt.Sprintf("order %d seed %d", order, seed), func(t *testing.T) {
				runRandomOperations(t, newFixture(order), rand.New(rand.NewPCG(seed, 0)))
			})
		}
	}
}

func runRandomOperations(t *testing.T, f *fixture, random *rand.Rand) {
	var running [][]*task
	for range 400 {
		switch operation := random.IntN(10); {
		case operation == 0:
			f.deliverKeys(random.IntN(2), byte(random.IntN(4)), byte(random.IntN(4)), byte(random.IntN(4)))
		case operation == 1:
			f.SetPaused(f.partitions[random.IntN(2)], random.IntN(3) == 0)
		case operation < 6 || len(running) == 0:
			running = append(running, f.startTasks(t, 1+random.IntN(4)))
		default:
			index := random.IntN(len(running))
			tasks := running[index]
			running = slices.Delete(running, index, index+1)
			finishedCount := random.IntN(len(tasks) + 1)
			f.finishTasks(tasks[:finishedCount])
			remaining := tasks[finishedCount:]
			if len(remaining) > 0 && operation == 9 { // the first of them fails
				f.UndoStart(remaining[1:])
				f.SetStage(remaining[0], scheduler.Queued)
				f.EndAttempt(remaining[0])
			} else {
				f.UndoStart(remaining)
			}
		}
		if f.order == source.ByKey && len(f.unfinished) > 0 {
			f.replaceBlocked(f.unfinished[random.IntN(len(f.unfinished))].Group)
		}
		f.assertMatchesModel(t)
	}
}

func TestPeekAppliesLimits(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		maxRecords, maxBytes, batchLimit, expectedCount int
		expectedFull                                    bool
	}{
		"no limit reached":       {9, 99, 0, 4, false},
		"records":                {3, 99, 0, 3, true},
		"bytes":                  {9, 25, 0, 2, true},
		"oversized first record": {9, 1, 0, 1, true},
		"batch limit of a task":  {9, 99, 2, 2, true},
	} {
		f := newFixture(source.ByPartition)
		f.deliverKeys(0, 1, 2, 3, 4)
		f.FirstReady().BatchLimit = int32(testCase.batchLimit)
		tasks, isFull := f.Peek(nil, testCase.maxRecords, testCase.maxBytes)
		if len(tasks) != testCase.expectedCount || isFull != testCase.expectedFull {
			t.Errorf("%s: %d tasks and isFull %v, expected %+v", name, len(tasks), isFull, testCase)
		}
	}
}

func TestPrefetchFollowsTheSettlementRate(t *testing.T) {
	t.Parallel()
	var sizer scheduler.PrefetchSizer
	now := time.Unix(0, 0)
	if demand := sizer.ComputeDemand(16, 0); demand != 16 {
		t.Errorf("initial demand is %d, expected 16", demand)
	}
	for range 2000 { // 10,000 records a second, in a window of 150 ms
		now = now.Add(time.Millisecond)
		sizer.ObserveSettled(now, 10)
	}
	if demand := sizer.ComputeDemand(0, 0); demand < 1400 || demand > 1600 {
		t.Errorf("demand is %d, expected about 1500", demand)
	}
	if demand := sizer.ComputeDemand(0, 1300); demand != 0 {
		t.Errorf("demand with an almost full queue is %d, expected 0", demand)
	}
	sizer.ObserveSettled(now.Add(time.Minute), 0)
	if demand := sizer.ComputeDemand(1, 0); demand != 1 {
		t.Errorf("demand after an idle minute is %d, expected 1", demand)
	}
}

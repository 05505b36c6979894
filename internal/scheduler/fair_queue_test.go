package scheduler_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

func newFairFixture(maxRunning int, mixesTenants bool) *fixture {
	f := newFixture(source.Unordered)
	f.EnableFairness(maxRunning, mixesTenants)
	return f
}

func (f *fixture) deliverTenants(tenants ...uint64) {
	group := scheduler.NewTaskGroup[struct{}](&source.Chunk{Records: make([]record.Raw, len(tenants))}, f.order)
	group.Tenants = tenants
	f.Add(f.partitions[0], group, time.Time{})
	for i := range group.Tasks {
		f.unfinished = append(f.unfinished, &group.Tasks[i])
	}
}

func listTenants(tasks []*task) (tenants []uint64) {
	for _, t := range tasks {
		tenants = append(tenants, t.Tenant())
	}
	return tenants
}

func TestTenantsTakeTurns(t *testing.T) {
	t.Parallel()
	f := newFairFixture(0, false)
	f.deliverTenants(1, 1, 1, 1, 2, 2, 3)
	var started []*task
	for f.FirstReady() != nil {
		started = append(started, f.startTasks(t, 1)...)
	}
	if actual := listTenants(started); !slices.Equal(actual, []uint64{1, 2, 3, 1, 2, 1, 1}) {
		t.Errorf("tenants started in the order %v", actual)
	}

	f = newFairFixture(0, true)
	f.deliverTenants(1, 2, 2, 2, 2, 2, 3, 3, 3, 3)
	if actual := listTenants(f.startTasks(t, 7)); !slices.Equal(actual, []uint64{1, 2, 2, 2, 3, 3, 3}) {
		t.Errorf("a batch has the tenants %v", actual)
	}
}

func TestRandomOperationsKeepTenantLimitsAndLeaveNoTenant(t *testing.T) {
	t.Parallel()
	const maxRunning = 2
	type workUnit struct {
		tasks   []*task
		tenants []uint64
	}
	for seed := range uint64(40) {
		random, f := rand.New(rand.NewPCG(seed, 0)), newFairFixture(maxRunning, seed%2 == 0)
		var units []workUnit
		runningCounts := map[uint64]int{}
		for step := 0; step < 300 || len(f.unfinished) > 0; step++ {
			switch operation := random.IntN(8); {
			case operation == 0 && step < 300:
				f.deliverTenants(random.Uint64N(5), random.Uint64N(5), random.Uint64N(2), random.Uint64N(2))
			case operation == 1:
				for _, overflow := range f.ListOverflow(2, 2) {
					f.SetStage(overflow, scheduler.Done)
				}
				f.finishTasks(nil)
				f.RebuildReadyList()
			case operation < 5 || len(units) == 0:
				tasks, _ := f.Peek(nil, 1+random.IntN(4), math.MaxInt)
				units = append(units, workUnit{tasks, f.Start(tasks, nil)})
				for _, tenant := range slices.Compact(listTenants(tasks)) {
					runningCounts[tenant]++
					if runningCounts[tenant] > maxRunning {
						t.Fatalf("seed %d: tenant %d runs %d units", seed, tenant, runningCounts[tenant])
					}
				}
			default:
				index := random.IntN(len(units))
				u := units[index]
				units = slices.Delete(units, index, index+1)
				finishedCount := random.IntN(len(u.tasks) + 1)
				f.UndoStart(u.tasks[finishedCount:])
				f.EndUnit(u.tenants)
				f.finishTasks(u.tasks[:finishedCount])
				for _, tenant := range u.tenants {
					runningCounts[tenant]--
				}
			}
			canStart := slices.ContainsFunc(f.unfinished, func(t *task) bool { return t.Stage() == scheduler.Queued && runningCounts[t.Tenant()] < maxRunning })
			if canStart != (f.FirstReady() != nil) {
				t.Fatalf("seed %d, step %d: a task can start is %t, but FirstReady disagrees", seed, step, canStart)
			}
		}
		for _, u := range units {
			f.EndUnit(u.tenants)
		}
		if f.TenantCount() != 0 || f.InFlight() != 0 {
			t.Fatalf("seed %d: %d tenants and %d tasks remain", seed, f.TenantCount(), f.InFlight())
		}
	}
}

package dispatch

import (
	"hash/fnv"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

const (
	// congestedAfter is how long the handlers must have been the limit before a backlog is moved.
	congestedAfter = 250 * time.Millisecond

	// maxCongestedRate is the number of records a second above which a backlog is
	// handled about as fast as it could be moved.
	maxCongestedRate = 10_000

	// lookaheadCount is how many records a congested listener queues beyond its
	// prefetch, to find those of other tenants.
	lookaheadCount = 1000
)

// fairness finds the tenants that are behind another's backlog. While the handlers
// are the limit, it reads ahead and moves what a tenant cannot soon run to the delay
// queue. The scheduler gives the turns. The container's mutex guards it, except that
// the delay feed loads tenantLimit. Without Config.FairKey it does nothing.
type fairness struct {
	config    *Config
	lock      *runLock
	controls  *controls
	scheduler *taskScheduler
	prefetch  *scheduler.PrefetchSizer
	mover     *delayMover

	saturatedSince time.Time // zero if a handler was free at the last updateLoad
	isCongested    bool
	tenantLimit    atomic.Int64
}

// computeTenants returns the tenant of each of records. It runs the user's function,
// so the caller holds no lock.
func computeTenants(config *Config, records []record.Raw) []uint64 {
	tenants := make([]uint64, len(records))
	previousKey, previousTenant := "", hashTenant("")
	for i := range records {
		if key := callFairKey(config, &records[i]); key != previousKey {
			previousKey, previousTenant = key, hashTenant(key)
		}
		tenants[i] = previousTenant
	}
	return tenants
}

// hashTenant is stored in delay entries, so it must not change. It is never zero.
func hashTenant(key string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(key))
	return max(hash.Sum64(), 1)
}

// callFairKey returns the empty key if the user's function panics.
func callFairKey(config *Config, r *record.Raw) string {
	defer func() {
		if recover() != nil {
			config.Wiring.Logger.Warn("FairBy function panicked; the record gets the empty key", zap.Stringer("record", r), zap.Stack("stack"))
		}
	}()
	return config.FairKey(r)
}

// updateLoad samples whether the handlers are the limit. isWorking is false while none may start.
func (f *fairness) updateLoad(busyCount int, isWorking bool) {
	if f.config.FairKey == nil {
		return
	}
	switch {
	case !isWorking || busyCount < f.controls.concurrency && f.scheduler.QueuedCount() == 0:
		f.saturatedSince = time.Time{}
	case f.saturatedSince.IsZero():
		f.saturatedSince = f.lock.now
	}
	f.isCongested = !f.saturatedSince.IsZero() && f.lock.now.Sub(f.saturatedSince) >= congestedAfter && f.prefetch.Rate() < maxCongestedRate
	f.updateTenantLimit()
}

// updateTenantLimit keeps tenants at their MaxPerTenant from filling the demand for entries.
func (f *fairness) updateTenantLimit() {
	if f.config.MaxPerTenant > 0 {
		prefetchShare := f.prefetch.PrefetchCount() / max(f.scheduler.TenantCount(), 1)
		f.tenantLimit.Store(int64(2*f.config.MaxPerTenant*f.config.countRecordsPerCall() + prefetchShare))
	}
}

// computeBudget returns how many records all tenants together keep queued.
func (f *fairness) computeBudget() int {
	return 2*f.controls.concurrency*f.config.countRecordsPerCall() + 2*f.prefetch.PrefetchCount()
}

// computeDemand returns how many records to read ahead, when the sources have queuedCount queued.
func (f *fairness) computeDemand(queuedCount int) int {
	if !f.isCongested {
		return 0
	}
	demand := f.computeBudget() + lookaheadCount - queuedCount
	if demand < lookaheadCount/4 || f.mover.pendingCount > maxPendingMoves-lookaheadCount {
		return 0
	}
	return demand
}

// moveOverflow moves the queued records that exceed their tenant's share of the budget.
func (f *fairness) moveOverflow() {
	if !f.isCongested || f.mover.countFreeMoves() == 0 {
		return
	}
	allowance := max(f.computeBudget()/max(f.scheduler.TenantCount(), 1), 1)
	overflow := f.scheduler.ListOverflow(allowance, f.mover.countFreeMoves())
	for _, t := range overflow {
		if t.State == nil || !t.State.move.isTooLarge {
			f.mover.moveTask(t, source.Backlogged, f.lock.now)
		}
	}
	if len(overflow) > 0 {
		f.scheduler.RebuildReadyList()
	}
}

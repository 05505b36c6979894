package consumer

import "time"

// A crash or an eviction repeats the records that no commit covers. These constants limit their
// number, which would otherwise grow with the rate, and with the time for which an evicted member
// cannot reach its coordinator.
const (
	// A partition with earlyCommitThreshold finished records requests a commit before
	// CommitInterval has passed. That happens at most earlyCommitsPerInterval times in an interval,
	// and no sooner than earlyCommitDelayPerEntry for each entry of the last commit.
	earlyCommitThreshold     = 32
	earlyCommitsPerInterval  = 20
	earlyCommitDelayPerEntry = 2 * time.Millisecond

	// A stored commit shows that the member owns its partitions. That is its lease, which lasts
	// until the next early commit should have been stored: after the last one's latency, up to
	// maxLeaseLatency, and leaseMargin. Without a lease, a partition delivers at most
	// unleasedWindow records beyond its commit.
	leaseMargin     = 200 * time.Millisecond
	maxLeaseLatency = time.Second
	unleasedWindow  = 256

	// transactionalLease never ends in practice: an evicted member's transactions have no effect.
	transactionalLease = 100 * 365 * 24 * time.Hour
)

// commitLease limits the records of a partition that no commit covers. It does no I/O, and
// environment.mu guards it.
type commitLease struct {
	deliveredTotal int
	committedTotal int // of those, the ones that were finished at the last stored commit
	leaseEndsAt    time.Time
	needsRenewal   bool // records wait for a commit, which is sent even if it is unchanged
}

// limitToLease returns how many of recordCount records may be delivered, and whether to request
// a commit. It requests one only once, since the commit loop retries with a backoff.
func (l *commitLease) limitToLease(recordCount int) (allowedCount int, needsCommit bool) {
	allowedCount = max(l.committedTotal+unleasedWindow-l.deliveredTotal, 0)
	if recordCount <= allowedCount || time.Now().Before(l.leaseEndsAt) {
		return recordCount, false
	}
	needsCommit, l.needsRenewal = !l.needsRenewal, true
	return allowedCount, needsCommit
}

// renewLease reports whether records have waited for it.
func (l *commitLease) renewLease(endsAt time.Time) (wasAwaited bool) {
	wasAwaited = l.needsRenewal
	l.leaseEndsAt, l.needsRenewal = endsAt, false
	return wasAwaited
}

// commitPacer decides when a busy member commits early, and how long its lease lasts. It does no
// I/O, and environment.mu guards it.
type commitPacer struct {
	interval        time.Duration // Config.CommitInterval
	isTransactional bool

	selectedAt time.Time // when the latest commit began
	allowedAt  time.Time // of an early commit; zero from a request until the next stored commit
}

// takeEarlyCommit reports whether to request a commit for a partition that has
// uncommittedCount finished records.
func (c *commitPacer) takeEarlyCommit(uncommittedCount int) bool {
	if uncommittedCount < earlyCommitThreshold || c.allowedAt.IsZero() || time.Now().Before(c.allowedAt) {
		return false
	}
	c.allowedAt = time.Time{}
	return true
}

// recordCommit is for a commit of entryCount partitions that was stored at now. It returns the
// end of the lease.
func (c *commitPacer) recordCommit(entryCount int, now time.Time) (leaseEndsAt time.Time) {
	if c.isTransactional {
		return now.Add(transactionalLease)
	}
	c.allowedAt = now.Add(max(c.interval/earlyCommitsPerInterval, time.Duration(entryCount)*earlyCommitDelayPerEntry))
	return c.allowedAt.Add(min(now.Sub(c.selectedAt), maxLeaseLatency) + leaseMargin)
}

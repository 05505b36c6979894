package failure

import (
	"cmp"
	"time"
)

const (
	// outageRecordCount is how many distinct records, failing with no success
	// between them, are evidence of an outage.
	outageRecordCount = 10
	maxThreshold      = 4096

	// slowOutageAfter is how long fewer records must fail to begin an outage. Failures
	// that are over maxFailureGap apart do not add up.
	slowOutageAfter       = 3500 * time.Millisecond
	slowOutageRecordCount = 4
	maxFailureGap         = 15 * time.Second

	// confirmAfter is how long an outage lasts before it is reported. Probes end most false ones sooner.
	confirmAfter = 2 * time.Second

	// An outage that ends within maxFalseAlarmProbes was a run of bad records, and raises the threshold.
	maxFalseAlarmProbes = 2

	// streakTimeout is the time with no failure after which a quiet topic has its allowance again.
	streakTimeout = 5 * time.Minute

	// One success pays for the proof that creditPerSuccess records are bad.
	creditPerSuccess = 32
	maxCredit        = 1 << 16
)

// stamp orders events. It is in nanoseconds since the epoch, so that it compares
// with [record.Progress.FirstFailedAt], and a Detector never repeats one.
type stamp = int64

// Detector tells bad records from an outage.
//
// A record is proven bad if it fails both before and after another record succeeds.
// One that is not proven needs the allowance of the current streak to be
// dead-lettered. A streak that is long enough is an outage, in which only probes run.
// Any success ends the streak and the outage.
type Detector struct {
	policy *Policy

	clock     stamp
	clearedAt stamp // the latest start of an attempt that has succeeded
	credit    int   // proofs that successes have paid for and no record has used

	streak        streak
	lastFailureAt time.Time
	lastNewAt     time.Time // when a record last joined a streak
	baseRate      baseRate

	outage Outage
}

// NewDetector returns a detector that has seen no attempt.
func NewDetector(policy *Policy) *Detector { return &Detector{policy: policy} }

// Outage returns the state of the current outage, which is inactive if there is none.
func (d *Detector) Outage() *Outage { return &d.outage }

// FailingCount returns how many records have failed since the latest success and
// are not dead-lettered. With a breaker it counts attempts.
func (d *Detector) FailingCount() int { return d.streak.pendingCount() }

func (d *Detector) nextStamp(now time.Time) stamp {
	d.clock = max(d.clock+1, now.UnixNano())
	return d.clock
}

// BeginAttempt returns the value to pass with the result of a handler that starts at now.
func (d *Detector) BeginAttempt(now time.Time) Attempt {
	return Attempt{startedAt: d.nextStamp(now), clearedAt: d.clearedAt}
}

// RecordSuccess records that attempt has handled recordCount records.
func (d *Detector) RecordSuccess(attempt Attempt, recordCount int) {
	d.clearedAt = max(d.clearedAt, attempt.startedAt)
	d.baseRate.addSuccesses(recordCount)
	d.credit = min(d.credit+recordCount*creditPerSuccess, maxCredit)
	if d.streak.count == 0 {
		return
	}
	isProbe := d.outage.isActive && attempt.startedAt > d.outage.startStamp // and no slow attempt from before it
	if isProbe && d.outage.probeCount <= maxFalseAlarmProbes {
		d.baseRate.addFalseAlarm(d.streak.pendingCount())
	}
	d.baseRate.addBadRecords(d.streak.spentCount)
	d.streak, d.outage = streak{}, Outage{}
}

// RecordFailure records a failed attempt at the record with history. Unless it
// returns Held, the caller passes the result to [Policy.RecordFailure] or
// [Policy.RecordBatchFailure].
func (d *Detector) RecordFailure(now time.Time, history *History, f Failure, load Load) Decision {
	if f.Class == Unrelated {
		return Counted
	}
	d.proveRecord(history, f)
	if d.policy.Breaker != nil {
		return d.applyBreaker(now, history, f)
	}
	if f.IsBatch && f.Class == Ambiguous && d.credit > 0 && history.hasFailedBeforeSuccess(f.Attempt) {
		return Counted // it has a bad record, which its bisection will find
	}
	d.extendStreak(now, history, f, load)

	isLast := history.FailureCount-history.ExemptCount+1 >= d.policy.MaxAttempts
	switch {
	case d.outage.isActive && d.isStreakLong():
		return d.decideInOutage(now, history, f, isLast)
	case f.Class == Marked, f.IsBatch, f.HasRetryTopic, history.isProven, !isLast:
		return Counted
	}
	return d.ReviewHeld(now, history, f, load)
}

// proveRecord marks the record as bad if the evidence and the credit allow it.
func (d *Detector) proveRecord(history *History, f Failure) {
	if history.isProven || f.Class != Ambiguous || f.IsBatch || !history.hasFailedBeforeSuccess(f.Attempt) && !f.HasSuccessful || d.credit == 0 {
		return
	}
	d.credit--
	d.baseRate.addBadRecords(1)
	history.isProven = true
	if history.wasInOutage { // a dependency that has just recovered may still fail at times
		history.ExemptCount = history.FailureCount
	}
}

// extendStreak adds a failure to the streak, and begins an outage if that calls for one.
func (d *Detector) extendStreak(now time.Time, history *History, f Failure, load Load) {
	if !d.outage.isActive && now.Sub(d.lastFailureAt) > streakTimeout {
		d.streak = streak{}
	}
	isNew := !d.streak.contains(history)
	failedAt := d.stampFailure(now, history, f)
	if history.isProven && f.Class != Marked {
		return
	}
	if now.Sub(d.lastFailureAt) > maxFailureGap {
		d.streak.continuousSince = now
	}
	d.lastFailureAt = now
	if isNew {
		d.streak.addRecord(now, failedAt)
		d.lastNewAt = now
	}
	threshold := min(max(d.countLongStreak(), 3*d.baseRate.estimateFalseAlarm()), maxThreshold)
	if d.streak.pendingCount() >= threshold || d.isSlowOutage(now, history, f) {
		d.beginOutage(now, load)
	}
}

// stampFailure returns the stamp of f. The first failure of an unordered record counts
// from the start of its attempt, so that those that ran beside it can prove it bad. At
// the onset of an outage that proves a few good ones, whose backlog then protects them.
func (d *Detector) stampFailure(now time.Time, history *History, f Failure) stamp {
	history.lastFailedAt = d.nextStamp(now)
	if !f.IsOrdered {
		history.FirstFailedAt = cmp.Or(history.FirstFailedAt, f.Attempt.startedAt)
	}
	history.FirstFailedAt = cmp.Or(history.FirstFailedAt, history.lastFailedAt)
	return history.lastFailedAt
}

// isSlowOutage reports whether a streak that may be short has lasted too long for bad records.
func (d *Detector) isSlowOutage(now time.Time, history *History, f Failure) bool {
	switch {
	case now.Sub(d.streak.continuousSince) < slowOutageAfter:
		return false
	case f.Class == Marked && d.clearedAt < history.FirstFailedAt:
		return true
	case f.IsOrdered:
		return d.streak.count > max(1, d.baseRate.estimateRun()/2)
	}
	return d.streak.count >= max(slowOutageRecordCount, d.baseRate.estimateRun())
}

// countLongStreak returns the number of failing records at which none gets an allowance.
func (d *Detector) countLongStreak() int { return max(outageRecordCount, 2*d.baseRate.estimateRun()) }

func (d *Detector) isStreakLong() bool { return d.streak.pendingCount() >= d.countLongStreak() }

// beginOutage does so unless running handlers, which may yet succeed, rival the
// failures in number. That is so when good records are slow and bad ones fail at once.
func (d *Detector) beginOutage(now time.Time, load Load) {
	if !d.outage.isActive && d.streak.count > 2*load.BusyCount {
		d.outage = Outage{isActive: true, since: now, startStamp: d.clock}
		d.outage.DelayProbe(now)
	}
}

// decideInOutage is for a long streak. An ordered record blocks the records that
// could end the outage, so it leaves for a retry topic, or at last for a dead letter.
func (d *Detector) decideInOutage(now time.Time, history *History, f Failure, isLast bool) Decision {
	if f.IsOrdered && f.Class == Ambiguous && !f.IsBatch {
		if f.HasRetryTopic {
			return selectDecision(isLast, Exhausted, Counted)
		}
		if history.FailureCount+1 >= d.policy.MaxAttempts && d.streak.isEscapeDue(now) {
			d.streak.spendAllowance(now)
			return Exhausted
		}
	}
	history.wasInOutage = true
	return Exempt
}

func selectDecision(condition bool, ifTrue, ifFalse Decision) Decision {
	if condition {
		return ifTrue
	}
	return ifFalse
}

// HoldDeadline returns when a Held record needs its next ReviewHeld at the latest.
func (d *Detector) HoldDeadline() time.Time {
	return d.lastNewAt.Add(min(max(6*d.policy.Backoff.Initial, 100*time.Millisecond), 2*time.Second))
}

// RejoinStreak is for each Held record, before ReviewHeld for any. A slow success from
// before an outage ends the streak and proves nothing. Ordered records have no backlog
// that would begin another, so they stay in it.
func (d *Detector) RejoinStreak(now time.Time, history *History, f Failure) {
	if f.IsOrdered && d.clearedAt < history.lastFailedAt && !d.streak.contains(history) {
		history.rejoinedAt = d.nextStamp(now)
		d.streak.addRecord(now, history.rejoinedAt)
	}
}

// ReviewHeld decides the last attempt of a record that is not proven bad. While it
// returns Held, call it again after each result and at HoldDeadline.
func (d *Detector) ReviewHeld(now time.Time, history *History, f Failure, load Load) Decision {
	isGrowing := now.Before(d.HoldDeadline())
	switch {
	case d.outage.isActive && d.isStreakLong():
	case d.clearedAt > history.lastFailedAt && d.credit > 0:
		d.credit--
		d.baseRate.addBadRecords(1)
		return Counted
	case isGrowing && !d.outage.isActive && (load.BusyCount > 0 || load.HasReady):
		return Held
	case d.isStreakLong():
	case !d.streak.contains(history): // a success has ended its streak
		return Counted
	case isGrowing && d.outage.isActive && !f.IsOrdered && d.streak.pendingCount() > 1:
	case load.AwaitsSource:
	case d.streak.hasAllowance(now, d.baseRate.estimateRun()):
		d.streak.spendAllowance(now)
		return Counted
	}
	d.beginOutage(now, load)
	history.wasInOutage = true
	return Exempt
}

// applyBreaker is RecordFailure with the user's numbers. The streak counts attempts,
// and a record needs no allowance until the outage begins.
func (d *Detector) applyBreaker(now time.Time, history *History, f Failure) Decision {
	config := d.policy.Breaker
	failedAt := d.stampFailure(now, history, f)
	if !d.outage.isActive {
		if f.IsRepeat || history.isProven && f.Class != Marked {
			return Counted
		}
		d.streak.addRecord(now, failedAt)
		if d.streak.count < config.FailureThreshold {
			return Counted
		}
		d.outage = Outage{isActive: true, isConfirmed: true, since: now, fixedInterval: config.ProbeInterval}
		d.streak.lastSpentAt, d.credit = now, 0
	}
	d.outage.DelayProbe(now)
	if now.Sub(d.streak.lastSpentAt) >= config.MaxOpenDuration {
		d.streak.lastSpentAt = now
		return Exhausted
	}
	return Exempt
}

// CheckOutage confirms an outage that has lasted, and ends one whose records are
// all gone. hasRecords says that some record is in flight. Call it about once a second.
func (d *Detector) CheckOutage(now time.Time, hasRecords bool) {
	switch o := &d.outage; {
	case !o.isActive || d.policy.Breaker != nil:
	case !hasRecords || d.streak.pendingCount() == 0:
		if now.Sub(d.lastFailureAt) >= confirmAfter {
			*o = Outage{}
		}
	case !o.isConfirmed && now.Sub(o.since) >= confirmAfter:
		// Earlier successes say nothing of what fails now.
		o.isConfirmed, d.credit, d.baseRate.falseAlarm = true, 0, 0
	}
}

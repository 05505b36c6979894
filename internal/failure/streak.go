package failure

import "time"

// The allowance: how many records of one streak are dead-lettered with no proof.
const (
	initialAllowance = 3

	// After escapeAfter, one record is allowed in each escapeInterval. Nothing else
	// gets partition order past a long run of bad records.
	escapeAfter    = 12 * time.Minute
	escapeInterval = time.Minute
)

// allowanceDelays are the ages of a streak at which its allowance grows by one.
var allowanceDelays = [...]time.Duration{30 * time.Second, 2 * time.Minute}

// streak is the distinct records that have failed since the latest success,
// except those that are proven bad.
type streak struct {
	count           int
	spentCount      int // of count, those that the allowance has paid for
	firstStamp      stamp
	since           time.Time
	continuousSince time.Time // since then, no two failures were over maxFailureGap apart
	lastSpentAt     time.Time
}

func (s *streak) pendingCount() int { return max(s.count-s.spentCount, 0) }

// contains reports whether the record has failed during s, also before it passed
// through a retry topic or the delay queue.
func (s *streak) contains(history *History) bool {
	return s.count > 0 && max(history.lastFailedAt, history.rejoinedAt, history.FirstFailedAt) >= s.firstStamp
}

func (s *streak) addRecord(now time.Time, failedAt stamp) {
	if s.count == 0 {
		s.firstStamp, s.since, s.continuousSince = failedAt, now, now
	}
	s.count++
}

// hasAllowance reports whether one more record may be dead-lettered. usualRun
// raises the allowance where runs of that length are common.
func (s *streak) hasAllowance(now time.Time, usualRun int) bool {
	allowance := initialAllowance
	for _, delay := range allowanceDelays {
		if now.Sub(s.since) >= delay {
			allowance++
		}
	}
	return s.spentCount < max(allowance, usualRun) || s.isEscapeDue(now)
}

func (s *streak) isEscapeDue(now time.Time) bool {
	return now.Sub(s.since) >= escapeAfter && now.Sub(s.lastSpentAt) >= escapeInterval
}

func (s *streak) spendAllowance(now time.Time) {
	s.spentCount++
	s.lastSpentAt = now
}

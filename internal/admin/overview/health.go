package overview

import (
	"cmp"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/admin/stuck"
)

const (
	// A dead letter that is not replayed needs attention for recentDeadLetterAge.
	recentDeadLetterAge = 15 * time.Minute

	// OverdueThreshold is how long after its due time a delayed entry needs attention.
	OverdueThreshold = time.Minute
)

// Health is the most serious finding about a group. A higher value is more serious.
type Health int

// The findings.
const (
	Inactive Health = iota // no members and no lag
	Healthy
	IsUnmeasured // it has lag, and has not been seen to finish a record
	Unreadable   // a part of the snapshot could not be read
	HasRecentDeadLetters
	HasOverdueEntries
	HasNoMembers // with lag
	IsFallingBehind
	IsStalled // a partition is stalled, or a member reports a stuck record
)

// NeedsAttention reports whether an operator should look at the group.
func (h Health) NeedsAttention() bool { return h > IsUnmeasured }

// Backlog is the work of a group that its offsets do not show.
type Backlog struct {
	DeadLetterCount int64     // not replayed
	LastDeadLetter  time.Time // the latest of those
	DelayedCount    int64
	EarliestDue     time.Time     // zero if no entry waits for its due time
	CountedAt       time.Time     // when DelayedCount and EarliestDue were read
	StuckRecord     *stuck.Record // the oldest that a member reports, or nil
}

// Assessment is a group with its backlog and the conclusions from both.
type Assessment struct {
	*Group
	Backlog
	Forecast
	Health        Health
	StalledCount  int           // partitions
	StallDuration time.Duration // the longest
}

// AssessGroup returns the health of group.
func AssessGroup(group *Group, backlog Backlog) Assessment {
	a := Assessment{Group: group, Backlog: backlog, Forecast: group.ComputeForecast()}
	for _, p := range group.Partitions {
		if duration := group.MeasureStall(p); duration > 0 {
			a.StalledCount, a.StallDuration = a.StalledCount+1, max(a.StallDuration, duration)
		}
	}
	now, isEmpty := group.Latest().Time, group.Members != nil && len(group.Members) == 0
	switch {
	case a.StalledCount > 0 || backlog.StuckRecord != nil:
		a.Health = IsStalled
	case isEmpty && a.CountLag() > 0:
		a.Health = HasNoMembers
	case a.Trend == FallingBehind:
		a.Health = IsFallingBehind
	case !backlog.EarliestDue.IsZero() && backlog.CountedAt.Sub(backlog.EarliestDue) > OverdueThreshold:
		a.Health = HasOverdueEntries
	case backlog.DeadLetterCount > 0 && now.Sub(backlog.LastDeadLetter) < recentDeadLetterAge:
		a.Health = HasRecentDeadLetters
	case group.Error != "":
		a.Health = Unreadable
	case a.CountLag() > 0 && group.Latest().finishedCount == 0:
		a.Health = IsUnmeasured
	case !isEmpty:
		a.Health = Healthy
	}
	return a
}

// CountLag returns the lag, or 0 if it is unknown.
func (a Assessment) CountLag() int64 { return *cmp.Or(a.Lag, new(int64)) }

// SortByUrgency puts the most serious first. Equals are sorted by name, so that rows do not move with each sample.
func SortByUrgency(assessments []Assessment) {
	slices.SortFunc(assessments, func(a, b Assessment) int {
		return cmp.Or(cmp.Compare(b.Health, a.Health), cmp.Compare(a.Name, b.Name))
	})
}

// Totals are sums over groups.
type Totals struct {
	GroupCount, AttentionCount         int
	Lag, DeadLetterCount, DelayedCount int64
	Rate                               float64
	HasRate                            bool
}

// SumTotals adds up assessments.
func SumTotals(assessments []Assessment) Totals {
	totals := Totals{GroupCount: len(assessments)}
	for _, a := range assessments {
		if a.Health.NeedsAttention() {
			totals.AttentionCount++
		}
		totals.Lag += a.CountLag()
		totals.DeadLetterCount += a.DeadLetterCount
		totals.DelayedCount += a.DelayedCount
		totals.Rate += a.Latest().Rate
		totals.HasRate = totals.HasRate || a.Latest().HasRates
	}
	return totals
}

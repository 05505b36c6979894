// Package overview derives rates, history and health from successive snapshots of a
// cluster's groups. It does no I/O.
//
//	var snapshot *overview.Snapshot
//	snapshot = snapshot.Advance(listedGroups, time.Now())
//	group := snapshot.FindGroup("ledger")
package overview

import (
	"cmp"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/record"
)

const (
	// HistoryLength is how long samples are kept.
	HistoryLength = 15 * time.Minute

	// StallThreshold is how long a partition with lag must keep its offset to be
	// stalled. It is well above the commit intervals of Kafka's clients.
	StallThreshold = 30 * time.Second

	maxSampleCount = 400
	maxSampleGap   = 2 * time.Minute // after a longer gap the history starts again
	rateWindow     = 15 * time.Second
	trendWindow    = 30 * time.Second
)

// Snapshot is the groups at one time, with their histories. It is immutable.
type Snapshot struct {
	Time   time.Time
	Groups []*Group // sorted by name
}

// Group is a group with its history.
type Group struct {
	groups.Group
	History []Sample // ascending, and never empty

	// waitingSince has the partitions with lag, and when each was first seen with lag at its current offset.
	waitingSince map[record.TopicPartition]time.Time
}

// Sample is a group's figures at one time.
type Sample struct {
	Time time.Time
	Lag  *int64 // nil if unknown

	// The records per second that the group finished and that its topics
	// received, over the preceding rateWindow. HasRates is false in the first sample.
	Rate, IncomingRate float64
	HasRates           bool

	finishedCount, incomingCount int64 // since the first sample
}

// Advance returns the snapshot that follows s, which may be nil. listed is sorted by name.
func (s *Snapshot) Advance(listed []groups.Group, now time.Time) *Snapshot {
	next := &Snapshot{Time: now, Groups: make([]*Group, len(listed))}
	for i, group := range listed {
		previous := s.FindGroup(group.Name)
		if previous == nil || now.Sub(s.Time) > maxSampleGap {
			previous = new(Group)
		}
		next.Groups[i] = previous.advance(group, now)
	}
	return next
}

// FindGroup returns the group called name, or nil. s may be nil.
func (s *Snapshot) FindGroup(name string) *Group {
	if s == nil {
		return nil
	}
	i, ok := slices.BinarySearchFunc(s.Groups, name, func(g *Group, name string) int { return cmp.Compare(g.Name, name) })
	if !ok {
		return nil
	}
	return s.Groups[i]
}

func (g *Group) advance(current groups.Group, now time.Time) *Group {
	next := &Group{Group: current, waitingSince: map[record.TopicPartition]time.Time{}}
	earlier := make(map[record.TopicPartition]groups.Partition, len(g.Partitions))
	for _, p := range g.Partitions {
		earlier[buildKey(p)] = p
	}
	sample := Sample{Time: now, Lag: current.Lag}
	if len(g.History) > 0 {
		sample.finishedCount, sample.incomingCount = g.Latest().finishedCount, g.Latest().incomingCount
	}
	for _, p := range current.Partitions {
		key := buildKey(p)
		if !hasProgress(p) {
			continue
		}
		before := earlier[key]
		if hasProgress(before) {
			sample.incomingCount += max(*p.End-*before.End, 0)
			if len(current.Members) > 0 || len(g.Members) > 0 { // otherwise only a reset moves the offset
				sample.finishedCount += max((*p.End-*p.Lag)-(*before.End-*before.Lag), 0)
			}
		}
		if *p.Lag > 0 && len(current.Members) > 0 {
			next.waitingSince[key] = now
			if since, ok := g.waitingSince[key]; ok && *before.Offset == *p.Offset {
				next.waitingSince[key] = since
			}
		}
	}
	next.History = appendSample(g.History, sample)
	return next
}

// appendSample computes the rates of sample, and returns a new history that ends with it.
func appendSample(history []Sample, sample Sample) []Sample {
	if len(history) > 0 {
		base := findBaseSample(history, sample.Time.Add(-rateWindow))
		if seconds := sample.Time.Sub(base.Time).Seconds(); seconds > 0 {
			sample.Rate = float64(sample.finishedCount-base.finishedCount) / seconds
			sample.IncomingRate = float64(sample.incomingCount-base.incomingCount) / seconds
			sample.HasRates = true
		}
	}
	for len(history) >= maxSampleCount || len(history) > 0 && sample.Time.Sub(history[0].Time) > HistoryLength {
		history = history[1:]
	}
	return slices.Concat(history, []Sample{sample})
}

// findBaseSample returns the last sample at or before t, or else the first.
func findBaseSample(history []Sample, t time.Time) Sample {
	for _, sample := range slices.Backward(history) {
		if !sample.Time.After(t) {
			return sample
		}
	}
	return history[0]
}

func buildKey(p groups.Partition) record.TopicPartition {
	return record.TopicPartition{Topic: p.Topic, Partition: p.Partition}
}

func hasProgress(p groups.Partition) bool { return p.Offset != nil && p.End != nil && p.Lag != nil }

// Latest returns the last sample.
func (g *Group) Latest() Sample { return g.History[len(g.History)-1] }

// MeasureStall returns how long p has had members and lag at one offset, or zero if
// that is less than [StallThreshold].
func (g *Group) MeasureStall(p groups.Partition) time.Duration {
	since, ok := g.waitingSince[buildKey(p)]
	if duration := g.Latest().Time.Sub(since); ok && duration >= StallThreshold {
		return duration
	}
	return 0
}

// Trend is the direction of a group's lag.
type Trend string

// The trends.
const (
	TrendUnknown  Trend = "unknown"
	CaughtUp      Trend = "caught up" // the lag is no more than the input of a commit interval
	CatchingUp    Trend = "catching up"
	Steady        Trend = "steady"
	FallingBehind Trend = "falling behind"
)

// Forecast is the trend of a group's lag, and for CatchingUp the time until it is zero.
type Forecast struct {
	Trend       Trend
	CatchUpTime time.Duration
}

// ComputeForecast extrapolates the lag of the last trendWindow.
func (g *Group) ComputeForecast() Forecast {
	const commitIntervalSeconds, maxCatchUpSeconds = 5, 365 * 24 * 3600
	latest := g.Latest()
	base := findBaseSample(g.History, latest.Time.Add(-trendWindow))
	switch {
	case latest.Lag == nil:
		return Forecast{Trend: TrendUnknown}
	case float64(*latest.Lag) <= latest.Rate*commitIntervalSeconds:
		return Forecast{Trend: CaughtUp}
	case base.Lag == nil || !latest.HasRates:
		return Forecast{Trend: TrendUnknown}
	}
	elapsed, change := latest.Time.Sub(base.Time), float64(*latest.Lag-*base.Lag)
	switch {
	case change < 0 && latest.Rate > 0:
		seconds := min(float64(*latest.Lag)*elapsed.Seconds()/-change, maxCatchUpSeconds)
		return Forecast{CatchingUp, time.Duration(seconds * float64(time.Second))}
	case change > latest.Rate*commitIntervalSeconds:
		return Forecast{Trend: FallingBehind}
	}
	return Forecast{Trend: Steady}
}

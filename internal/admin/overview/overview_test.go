package overview

import (
	"testing"
	"time"

	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/admin/stuck"
)

var startTime = time.Unix(1_800_000_000, 0)

// simulateGroup samples one partition every 3 seconds. getOffsets returns its committed and end offsets.
func simulateGroup(seconds int64, memberCount int, getOffsets func(second int64) (committed, end int64)) *Group {
	var snapshot *Snapshot
	for second := int64(0); second <= seconds; second += 3 {
		committed, end := getOffsets(second)
		snapshot = snapshot.Advance([]groups.Group{{
			Name: "g", Members: make([]groups.Member, memberCount), Lag: new(end - committed),
			Partitions: []groups.Partition{{Topic: "t", Offset: &committed, End: &end, Lag: new(end - committed)}},
		}}, startTime.Add(time.Duration(second)*time.Second))
	}
	return snapshot.FindGroup("g")
}

func TestHealthRateAndTrend(t *testing.T) {
	idle := func(int64) (int64, int64) { return 5, 5 }
	blocked := func(int64) (int64, int64) { return 5, 9 }
	for name, c := range map[string]struct {
		group   *Group
		backlog Backlog
		health  Health
		rate    float64
		Forecast
	}{
		"catching up":      {simulateGroup(60, 1, func(s int64) (int64, int64) { return 30 * s, 2400 + 10*s }), Backlog{}, Healthy, 30, Forecast{CatchingUp, time.Minute}},
		"falling behind":   {simulateGroup(60, 1, func(s int64) (int64, int64) { return 10 * s, 30 * s }), Backlog{}, IsFallingBehind, 10, Forecast{Trend: FallingBehind}},
		"periodic commits": {simulateGroup(63, 1, func(s int64) (int64, int64) { return s / 5 * 500, 100 * s }), Backlog{}, Healthy, 100, Forecast{Trend: CaughtUp}},
		"briefly blocked":  {simulateGroup(27, 1, blocked), Backlog{}, IsUnmeasured, 0, Forecast{Trend: Steady}},
		"stalled":          {simulateGroup(30, 1, blocked), Backlog{}, IsStalled, 0, Forecast{Trend: Steady}},
		"no members":       {simulateGroup(60, 0, blocked), Backlog{}, HasNoMembers, 0, Forecast{Trend: Steady}},
		"reset":            {simulateGroup(6, 0, func(s int64) (int64, int64) { return s * 10, 60 }), Backlog{}, Inactive, 0, Forecast{Trend: CaughtUp}},
		"reported":         {simulateGroup(0, 1, idle), Backlog{StuckRecord: new(stuck.Record)}, IsStalled, 0, Forecast{Trend: CaughtUp}},
		"new dead letter":  {simulateGroup(0, 1, idle), Backlog{DeadLetterCount: 1, LastDeadLetter: startTime}, HasRecentDeadLetters, 0, Forecast{Trend: CaughtUp}},
		"old dead letter":  {simulateGroup(0, 1, idle), Backlog{DeadLetterCount: 1, LastDeadLetter: startTime.Add(-time.Hour)}, Healthy, 0, Forecast{Trend: CaughtUp}},
		"overdue":          {simulateGroup(0, 1, idle), Backlog{EarliestDue: startTime, CountedAt: startTime.Add(2 * time.Minute)}, HasOverdueEntries, 0, Forecast{Trend: CaughtUp}},
	} {
		if a := AssessGroup(c.group, c.backlog); a.Health != c.health || a.Latest().Rate != c.rate || a.Forecast != c.Forecast {
			t.Errorf("%s: health %d, rate %v and %+v; expected %d, %v and %+v", name, a.Health, a.Latest().Rate, a.Forecast, c.health, c.rate, c.Forecast)
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	history := simulateGroup(3600, 1, func(s int64) (int64, int64) { return s, s }).History
	if span := history[len(history)-1].Time.Sub(history[0].Time); span != HistoryLength {
		t.Errorf("the history spans %v", span)
	}
}

func TestUrgentGroupsComeFirst(t *testing.T) {
	assess := func(name string, health Health) Assessment {
		return Assessment{Group: &Group{Group: groups.Group{Name: name}}, Health: health}
	}
	all := []Assessment{assess("a", Inactive), assess("c", Healthy), assess("b", Healthy), assess("d", IsStalled)}
	SortByUrgency(all)
	if order := all[0].Name + all[1].Name + all[2].Name + all[3].Name; order != "dbca" {
		t.Errorf("the order is %s", order)
	}
}

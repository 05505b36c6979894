package share

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/listener"
)

const (
	// unassignedTimeout covers the heartbeats in which a coordinator initializes
	// and assigns a new partition.
	unassignedTimeout = 15 * time.Second

	// coverageInterval is the time between descriptions of a group whose partitions
	// were all assigned. A description grows with the group, and each member requests it.
	coverageInterval = time.Minute
)

// coverageMonitor reports subscribed partitions that no member is assigned, as when
// the coordinator cannot store their state. The lag loop owns it.
type coverageMonitor struct {
	group  *groupClient
	report func(monitor.Problem)

	coveredAt       time.Time // when every partition was last found assigned; zero if one was not
	coveredCount    int
	unassignedSince map[listener.TopicPartition]time.Time
}

// checkCoverage keeps the last result after a failure. subscribed is sorted.
func (c *coverageMonitor) checkCoverage(ctx context.Context, subscribed []listener.TopicPartition) {
	if len(subscribed) == c.coveredCount && time.Since(c.coveredAt) < coverageInterval {
		return
	}
	members, err := c.group.describeMembers(ctx)
	if err != nil {
		return
	}
	now, next := time.Now(), map[listener.TopicPartition]time.Time{}
	var overdue []listener.TopicPartition
	for _, name := range subscribed {
		if slices.ContainsFunc(members, func(m groupMember) bool { return m.assigned[name] }) {
			continue
		}
		since, ok := c.unassignedSince[name]
		if !ok {
			since = now
		}
		next[name] = since
		if now.Sub(since) >= unassignedTimeout {
			overdue = append(overdue, name)
		}
	}
	c.unassignedSince, c.coveredAt = next, time.Time{}
	if len(next) == 0 {
		c.coveredAt, c.coveredCount = now, len(subscribed)
	}
	if len(overdue) > 0 {
		err = fmt.Errorf("no member is assigned %d subscribed partitions, such as %s: check the coordinator's log, "+
			"and that the brokers can create and write the topic __share_group_state", len(overdue), overdue[0])
	}
	c.report(monitor.Problem{Cause: monitor.PartitionUnassigned, Err: err})
}

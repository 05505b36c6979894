//go:build unix

package main

import (
	"slices"
	"time"
)

// profile is the settings of a run's workers and brokers, from which its time bounds follow.
// Workers receive it as JSON.
type profile struct {
	Name string

	// UsesDefaults makes workers and brokers set no timeout, lock duration or backoff. The
	// durations below are then what the run expects of Hark and Kafka.
	UsesDefaults bool

	LockDuration, SessionTimeout, RebalanceTimeout, AttemptTimeout time.Duration

	// RetriedRecordDivisor divides the rate of the records that wait in a backoff, each of which
	// blocks a partition in order.
	RetriedRecordDivisor int
}

var (
	shortProfile = profile{
		Name: "short", RetriedRecordDivisor: 1,
		LockDuration: 3 * time.Second, SessionTimeout: 3 * time.Second, RebalanceTimeout: 8 * time.Second, AttemptTimeout: 5 * time.Second,
	}
	defaultsProfile = profile{
		Name: "defaults", UsesDefaults: true, RetriedRecordDivisor: 16,
		LockDuration: 30 * time.Second, SessionTimeout: 45 * time.Second, RebalanceTimeout: time.Minute, AttemptTimeout: 5 * time.Minute,
	}
	profiles = []profile{shortProfile, defaultsProfile}
)

// recoveryTimeout is the longest that a partition may stall after all faults have ended: a
// dead member's session, a rebalance, and a margin for reconnecting.
func (p profile) recoveryTimeout() time.Duration {
	return p.SessionTimeout + p.RebalanceTimeout + 4*time.Second
}

// stallTimeout is how long a run waits for a stalled partition. The checker allows less, but the
// run continues in order to measure the stall.
func (p profile) stallTimeout() time.Duration { return p.recoveryTimeout() + 30*time.Second }

// pastLockDuration is the duration of a handler whose lock needs a renewal.
func (p profile) pastLockDuration() time.Duration { return p.LockDuration + time.Second }

// stuckDuration is long enough for the container to abandon a handler.
func (p profile) stuckDuration() time.Duration { return p.AttemptTimeout + 6*time.Second }

// listBrokerTimeouts returns the broker settings of p. They override scripts/broker/server.properties.
func (p profile) listBrokerTimeouts() []string {
	if !p.UsesDefaults {
		return []string{"broker.heartbeat.interval.ms=500", "broker.session.timeout.ms=4000"}
	}
	return []string{
		"group.initial.rebalance.delay.ms=3000",
		"group.consumer.heartbeat.interval.ms=5000", "group.consumer.assignment.interval.ms=1000",
		"group.share.heartbeat.interval.ms=5000", "group.share.assignment.interval.ms=1000",
	}
}

// findProfile returns false if no profile has name.
func findProfile(name string) (profile, bool) {
	if i := slices.IndexFunc(profiles, func(p profile) bool { return p.Name == name }); i >= 0 {
		return profiles[i], true
	}
	return profile{}, false
}

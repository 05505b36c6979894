package ack

import (
	"errors"
	"time"
)

// Permanent marks a failure as not retriable, so the record is
// dead-lettered immediately. Permanent(nil) is nil.
func Permanent(err error) error { return applyMark(err, marked{kind: permanent}) }

// RetryAfter delays the next attempt by d instead of the configured backoff. The
// failed attempt counts towards the attempt limit. RetryAfter(nil, d) is nil.
func RetryAfter(err error, d time.Duration) error {
	return applyMark(err, marked{kind: delayed, delay: max(d, 0)})
}

// Outage marks a failure that the record did not cause, such as an unavailable
// dependency. The record is retried indefinitely, and the failed attempts do not count
// towards the attempt limit. Outage(nil) is nil.
func Outage(err error) error { return applyMark(err, marked{kind: outage}) }

// Snooze returns the error with which a handler has its record run again after d,
// which is at most ten years. It is no failure: it uses no attempt and no delivery,
// however often it is returned. The record waits in the group's delay queue, so it
// survives restarts and leaves the order of its partition or key.
func Snooze(d time.Duration) error {
	return applyMark(errSnoozed, marked{kind: snoozed, delay: max(d, 0)})
}

var errSnoozed = errors.New("snoozed")

// SnoozeDelay returns the delay, if the outermost mark on err is [Snooze].
func SnoozeDelay(err error) (time.Duration, bool) {
	m := findMark(err)
	return m.delay, m.kind == snoozed
}

// IsPermanent reports whether the outermost mark on err is [Permanent].
func IsPermanent(err error) bool { return findMark(err).kind == permanent }

// IsOutage reports whether the outermost mark on err is [Outage].
func IsOutage(err error) bool { return findMark(err).kind == outage }

// RetryDelay returns the delay, if the outermost mark on err is [RetryAfter].
func RetryDelay(err error) (time.Duration, bool) {
	m := findMark(err)
	return m.delay, m.kind == delayed
}

type markKind uint8

const (
	permanent markKind = iota + 1
	delayed
	outage
	snoozed
)

type marked struct {
	error
	kind  markKind
	delay time.Duration
}

func (m *marked) Unwrap() error { return m.error }

// MarkAlike returns err with the mark of m. The container finds this method by name,
// and uses it to propagate a mark to the errors that were joined under it.
func (m *marked) MarkAlike(err error) error { return applyMark(err, *m) }

func applyMark(err error, m marked) error {
	if err == nil {
		return nil
	}
	m.error = err
	return &m
}

func findMark(err error) marked {
	if m, ok := errors.AsType[*marked](err); ok {
		return *m
	}
	return marked{}
}

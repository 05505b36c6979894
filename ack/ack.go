// Package ack defines how a handler settles a record: accept it, release it
// for another delivery, or reject it.
//
//	func charge(ctx context.Context, r *listener.Record[Payment], a ack.Acknowledgment) error {
//		if r.Value.Cents <= 0 {
//			return a.Reject()
//		}
//		if err := bank.Charge(ctx, r.Value); err != nil {
//			return a.ReleaseAfter(time.Second)
//		}
//		return a.Accept()
//	}
//
// A handler without an [Acknowledgment] selects the outcome with its returned error:
// see [Permanent], [RetryAfter], [Outage] and [Snooze].
package ack

import (
	"context"
	"errors"
	"strconv"
	"time"
)

// Outcome is how a record was settled. The zero value means that it was not.
type Outcome uint8

// The outcomes, numbered as in Kafka's share protocol.
const (
	Accept  Outcome = iota + 1 // handled
	Release                    // to be delivered again
	Reject                     // never to be delivered again
)

func (o Outcome) String() string {
	switch o {
	case 0:
		return "unsettled"
	case Accept:
		return "accept"
	case Release:
		return "release"
	case Reject:
		return "reject"
	}
	return "Outcome(" + strconv.Itoa(int(o)) + ")"
}

// Acknowledgment settles one delivery of one record. Its methods may be called
// from any goroutine, also after the handler has returned.
//
// Accept, Release, ReleaseAfter and Reject do not wait for the broker. Only the
// first call takes effect: later ones return [ErrSettled]. They return [ErrLost] once
// this consumer no longer holds the record.
type Acknowledgment interface {
	// Accept marks the record as handled.
	Accept() error

	// Release requests another delivery: to any member of a share group, or
	// here after a backoff in a consumer group. A record that is released
	// repeatedly is dead-lettered at the delivery limit.
	Release() error

	// ReleaseAfter holds the record for d, using no handler, and then releases it.
	ReleaseAfter(d time.Duration) error

	// Reject prevents further delivery. By default it is dead-lettered first.
	Reject() error

	// Confirm waits until the broker has stored the outcome, and returns the
	// reason if it did not. Before an outcome is chosen it returns [ErrUnsettled].
	Confirm(ctx context.Context) error
}

var (
	// ErrSettled is returned for a second settlement of one delivery.
	ErrSettled = errors.New("record is already settled")

	// ErrUnsettled is returned by Confirm when there is no outcome to confirm.
	ErrUnsettled = errors.New("record is not settled yet")

	// ErrLost reports that this consumer no longer holds the record, because its
	// lock expired, its partition moved or the listener stopped. The record may
	// be delivered again.
	ErrLost = errors.New("record is no longer held by this consumer")
)

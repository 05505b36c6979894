package share

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

var errLockExpired = errors.New("its lock expired")

// lostRange is chunk.Records[from:to], whose locks have ended. outcome is the one
// that was not stored, or zero if they had none.
type lostRange struct {
	chunk    *source.Chunk
	from, to int
	outcome  ack.Outcome
	cause    error
}

// ackTracker has the acquisitions of one share session, with their locks and
// their unsent outcomes. It does no I/O. flowControl.mu guards it.
type ackTracker struct {
	acquisitions []*acquisition
	lockDuration time.Duration // from the broker's responses
	openCount    int           // records with no outcome yet
	openBytes    int           // of the acquisitions that have any
	unsentCount  int           // ranges
	losses       []lostRange   // not yet reported to the container
}

// setLockDuration ignores a response that has none.
func (t *ackTracker) setLockDuration(millis int32) {
	if millis > 0 {
		t.lockDuration = time.Duration(millis) * time.Millisecond
	}
}

func (t *ackTracker) addAcquisition(a *acquisition) {
	records := a.chunk.Records
	a.states, a.openCount = make([]recordState, len(records)), len(records)
	t.acquisitions = append(t.acquisitions, a)
	t.openCount += a.openCount
	t.unsentCount += len(a.unsentRanges)
	for i := range records {
		a.bytes += record.PayloadSize(&records[i])
	}
	t.openBytes += a.bytes
}

// startLocks adds a, whose locks the broker took between sentAt and now.
func (t *ackTracker) startLocks(a *acquisition, sentAt, now time.Time, isRenewable bool) {
	a.ackDeadline = sentAt.Add(t.lockDuration / 3) // never extended: a renewal omits records that have an outcome
	t.extendLocks(a, sentAt, now, isRenewable)
	t.addAcquisition(a)
}

// extendLocks schedules the next renewal at half the lock duration.
func (t *ackTracker) extendLocks(a *acquisition, sentAt, now time.Time, isRenewable bool) {
	a.expiresAt = now.Add(t.lockDuration)
	if isRenewable {
		a.renewAt = sentAt.Add(t.lockDuration / 2)
	}
}

// settleRecords queues an outcome for Records[from:to]. Lost records ignore it.
func (t *ackTracker) settleRecords(a *acquisition, from, to int, outcome ack.Outcome) {
	t.unsentCount -= len(a.unsentRanges)
	a.unsentRanges = a.appendOpenRanges(a.unsentRanges, from, to, outcome)
	t.unsentCount += len(a.unsentRanges)
	t.closeRecords(a, from, to, stateSettled)
}

func (t *ackTracker) closeRecords(a *acquisition, from, to int, state recordState) {
	closedCount := 0
	for i := from; i < to; i++ {
		if a.states[i] == stateOpen {
			a.states[i] = state
			closedCount++
		}
	}
	a.openCount -= closedCount
	t.openCount -= closedCount
	if a.batch != nil {
		a.batch.openCount -= closedCount
	}
	if a.openCount == 0 {
		a.buffer.removeReference()
		t.openBytes, a.bytes, a.buffer = t.openBytes-a.bytes, 0, nil
	}
}

// takeOutcomes removes and returns the unsent ranges of the acquisitions that maySend accepts.
func (t *ackTracker) takeOutcomes(maySend func(*acquisition) bool) []pendingAcks {
	return t.collectAcks(func(a *acquisition) bool { return len(a.unsentRanges) > 0 && maySend(a) }, func(a *acquisition) []ackRange {
		ranges := a.unsentRanges
		a.unsentRanges, t.unsentCount = nil, t.unsentCount-len(ranges)
		return ranges
	})
}

// takeRenewals returns the open records of the acquisitions whose renewal is due
// by deadline. A record with an outcome is never renewed.
func (t *ackTracker) takeRenewals(deadline time.Time, maySend func(*acquisition) bool) []pendingAcks {
	return t.collectAcks(func(a *acquisition) bool { return a.isRenewable() && !a.renewAt.After(deadline) && maySend(a) }, func(a *acquisition) []ackRange {
		return a.appendOpenRanges(nil, 0, len(a.states), ackTypeRenew)
	})
}

// collectAcks builds the acknowledgments of one request. One invalid range fails
// all that its partition sent, so an isolated acquisition is sent without the
// others of its partition.
func (t *ackTracker) collectAcks(isDue func(*acquisition) bool, takeRanges func(*acquisition) []ackRange) (acks []pendingAcks) {
	var isolated map[partitionID]*acquisition
	for _, a := range t.acquisitions {
		if a.isIsolated && isolated[a.partition] == nil && isDue(a) {
			if isolated == nil {
				isolated = map[partitionID]*acquisition{}
			}
			isolated[a.partition] = a
		}
	}
	for _, a := range t.acquisitions {
		if only := isolated[a.partition]; (only == nil || only == a) && isDue(a) {
			a.isInFlight = true
			acks = append(acks, pendingAcks{a, takeRanges(a)})
		}
	}
	return acks
}

// reopenFinalReleases moves the released records of outcomes that have reached a
// lowered deliveryLimit into new acquisitions, which it returns. It may leave
// entries of outcomes with no ranges.
func (t *ackTracker) reopenFinalReleases(outcomes []pendingAcks, deliveryLimit int) (reopened []*acquisition) {
	for i, p := range outcomes {
		a := p.acquisition
		if a.chunk.DeliveryLimit <= deliveryLimit || a.err != nil {
			continue
		}
		remaining, records := a.splitFinalReleases(p.ranges, deliveryLimit)
		outcomes[i].ranges, a.isInFlight = remaining, len(remaining) > 0
		if len(records) > 0 {
			final := &acquisition{
				partition: a.partition, chunk: &source.Chunk{Records: recordbatch.CloneRecords(records), DeliveryLimit: deliveryLimit},
				renewAt: a.renewAt, expiresAt: a.expiresAt, ackDeadline: a.ackDeadline,
			}
			t.addAcquisition(final)
			reopened = append(reopened, final)
		}
	}
	return reopened
}

// ackResults summarizes the response to the acknowledgments of one request.
type ackResults struct {
	renewedCount int
	hasLockLoss  bool
	rolledBack   []partitionID // to be retried after a backoff
}

// isLockLoss reports whether a partition's error means that its leader no longer has the member's locks.
func isLockLoss(err error) bool {
	return kafka.IsAny(err, kerr.NotLeaderForPartition, kerr.FencedLeaderEpoch, kerr.FencedStateEpoch, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition)
}

// applyResults applies errs, which has an entry for each partition of the
// response, to the acknowledgments that were sent at sentAt.
func (t *ackTracker) applyResults(sent []pendingAcks, errs map[partitionID]error, sentAt, now time.Time) (results ackResults) {
	countByPartition := map[partitionID]int{}
	for _, p := range sent {
		countByPartition[p.acquisition.partition]++
	}
	for _, p := range sent {
		a, isRenewal := p.acquisition, p.isRenewal()
		err, ok := errs[a.partition]
		if !ok {
			err = kafka.ErrPartitionOmitted
		}
		isRejected := kafka.IsAny(err, kerr.InvalidRecordState, kerr.InvalidRequest)
		a.isInFlight = false
		switch {
		case err == nil && isRenewal:
			t.extendLocks(a, sentAt, now, true)
			a.isIsolated = false
			for _, r := range p.ranges {
				results.renewedCount += r.to - r.from
			}
		case err == nil && errors.Is(a.err, errLockExpired):
			// The broker also reports success for a record that another member has finished meanwhile.
			t.failAcks(p, fmt.Errorf("%w before the broker responded", errLockExpired))
		case err == nil:
			t.confirmAcks(p)
		case isLockLoss(err):
			if !isRenewal {
				t.failAcks(p, err)
			}
			t.losePartition(a.partition, err)
			results.hasLockLoss = true
		case isRejected && countByPartition[a.partition] > 1:
			a.isIsolated = true
			if !isRenewal {
				t.requeueAcks(p)
			}
		case isRejected && isRenewal:
			// The group may only have renewals disabled, so the lock keeps its full duration.
			a.renewAt, a.isIsolated = time.Time{}, true
		case isRejected:
			err = fmt.Errorf("%w before the broker had the outcome: %w", errLockExpired, err)
			t.failAcks(p, err)
			t.loseAcquisitions(err, func(other *acquisition) bool { return other == a })
		default:
			// The broker has rolled back, and the locks remain until they expire.
			results.rolledBack = append(results.rolledBack, a.partition)
			if !isRenewal {
				t.requeueAcks(p)
			}
		}
	}
	return results
}

// confirmAcks notes that the broker has stored the outcomes of p.
func (t *ackTracker) confirmAcks(p pendingAcks) {
	p.acquisition.isInFlight, p.acquisition.isIsolated = false, false
	p.acquisition.setStates(p.ranges, stateStored)
}

// requeueAcks queues outcomes again that the broker did not apply.
func (t *ackTracker) requeueAcks(p pendingAcks) {
	if a := p.acquisition; a.err != nil {
		t.failAcks(p, a.err)
	} else {
		a.isInFlight, a.unsentRanges = false, append(a.unsentRanges, p.ranges...)
		t.unsentCount += len(p.ranges)
	}
}

// failAcks notes that the outcomes of p will never be stored.
func (t *ackTracker) failAcks(p pendingAcks, cause error) {
	p.acquisition.isInFlight = false
	t.failRanges(p.acquisition, p.ranges, cause)
}

func (t *ackTracker) failRanges(a *acquisition, ranges []ackRange, cause error) {
	a.err = cause
	a.setStates(ranges, stateFailed)
	for _, r := range ranges {
		// A failed release is no loss: the record is redelivered either way.
		if r.from < r.to && r.ackType != ack.Release {
			t.losses = append(t.losses, lostRange{a.chunk, r.from, r.to, r.ackType, cause})
		}
	}
}

// loseAcquisitions fails the open records and unsent outcomes of the acquisitions
// that isLost accepts. Outcomes in flight get the result of their request.
func (t *ackTracker) loseAcquisitions(cause error, isLost func(*acquisition) bool) {
	for _, a := range t.acquisitions {
		if !isLost(a) {
			continue
		}
		ranges := a.appendOpenRanges(a.unsentRanges, 0, len(a.states), ackTypeGap)
		t.unsentCount -= len(a.unsentRanges)
		a.unsentRanges = nil
		t.closeRecords(a, 0, len(a.states), stateFailed)
		t.failRanges(a, ranges, cause)
	}
	t.pruneFinished()
}

func (t *ackTracker) loseAll(cause error) {
	t.loseAcquisitions(cause, func(*acquisition) bool { return true })
}

func (t *ackTracker) losePartition(id partitionID, cause error) {
	t.loseAcquisitions(cause, func(a *acquisition) bool { return a.partition == id })
}

func (t *ackTracker) takeLosses() (losses []lostRange) {
	losses, t.losses = t.losses, nil
	return losses
}

func (t *ackTracker) hasPartition(id partitionID) bool {
	return slices.ContainsFunc(t.acquisitions, func(a *acquisition) bool { return a.partition == id })
}

// pruneFinished deletes the acquisitions that have nothing open, unsent or in flight.
func (t *ackTracker) pruneFinished() {
	t.acquisitions = slices.DeleteFunc(t.acquisitions, func(a *acquisition) bool {
		return a.openCount == 0 && len(a.unsentRanges) == 0 && !a.isInFlight
	})
}

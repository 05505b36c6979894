package consumer

import (
	"maps"
	"time"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/internal/source"
)

const (
	// markerPeriod is how long a partition keeps its marker although it advances. It
	// covers the records that the previous owner handled after its last commit.
	markerPeriod = 3 * time.Second

	// An owner that inherits a marker delivers at most recoveryWindow records beyond
	// its last commit, for recoveryPeriod. After another crash, those are the suspects.
	recoveryPeriod = 10 * time.Second
	recoveryWindow = 256

	// In partition order, each suspect would wait for two commits. An owner therefore
	// first commits those records narrowWindow at a time, so that a further crash leaves
	// only as many suspects. The recovery lasts until they are finished, or until none
	// finishes for a recoveryPeriod, since a handler may wait for more records before it settles any.
	narrowWindow = 16
)

// crashState is the part of a partition that detects crashes. A marker is committed
// before the first record is delivered, and is removed after lasting progress or at
// a revocation, so one that is found at an assignment was left by a crash or a kill.
// It does no I/O, and environment.mu guards it.
type crashState struct {
	inheritedStarts int
	scores          map[int64]int // by offset; only those above zero
	storeWaiters    []func()      // wait for the next commit
	storedMarker    commitmeta.Marker

	isMarked     bool  // records are waiting, so commits have the marker
	markedOffset int64 // the commit offset at that time
	markedUntil  time.Time

	isLimited     bool // no more than deliveryLimit records may be delivered in all
	isNarrowing   bool // the first recoveryWindow records are delivered narrowWindow at a time
	narrowedCount int  // the finished records when markedUntil was last extended
	deliveryLimit int
}

// markerCommit is the part of a commitEntry that concerns a crashState.
type markerCommit struct {
	marker        commitmeta.Marker
	waiters       []func()
	isMarking     bool // the partition was marked and limited
	finishedTotal int
}

// inheritMarker takes the marker of the commit that p starts from.
func (p *partition) inheritMarker(marker commitmeta.Marker, order Order) {
	p.storedMarker = marker
	p.inheritSnoozes(marker)
	if !p.isRewound {
		p.inheritedStarts, p.scores = marker.StartCount, marker.DecodeScores()
	}
	p.markedOffset, p.isNarrowing = p.commitOffset(), order == ByPartition && p.inheritedStarts >= 2
}

// limitDelivery returns how many of recordCount records, which is positive, may be
// delivered, and whether a commit would allow more.
func (p *partition) limitDelivery(recordCount int) (allowedCount int, needsCommit bool) {
	if !p.isMarked {
		period := markerPeriod
		if p.inheritedStarts > 0 {
			period = recoveryPeriod
		}
		p.isMarked, p.isLimited, p.markedOffset, p.markedUntil = true, true, p.commitOffset(), time.Now().Add(period)
	}
	if p.isLimited && recordCount > p.deliveryLimit-p.deliveredTotal {
		recordCount, needsCommit = p.deliveryLimit-p.deliveredTotal, p.hasUncommittedProgress()
	}
	allowedCount, needsRenewal := p.limitToLease(recordCount)
	return allowedCount, needsCommit || needsRenewal
}

// countFinished returns how many of the delivered records are finished.
func (p *partition) countFinished() int { return p.deliveredTotal - p.inFlightCount }

// hasUncommittedProgress reports whether a commit would raise deliveryLimit.
func (p *partition) hasUncommittedProgress() bool {
	return p.isLimited && p.computeDeliveryLimit(p.countFinished()) > p.deliveryLimit
}

// computeDeliveryLimit returns deliveryLimit after a commit that covers finishedTotal records.
func (p *partition) computeDeliveryLimit(finishedTotal int) int {
	if p.isNarrowing && finishedTotal < recoveryWindow {
		return finishedTotal + narrowWindow
	}
	return finishedTotal + recoveryWindow
}

// endRecoveryIfDue lifts the limit on deliveries after recoveryPeriod, and reports whether it did.
func (p *partition) endRecoveryIfDue(now time.Time) bool {
	if !p.isLimited || !now.After(p.markedUntil) {
		return false
	}
	if finishedCount := p.countFinished(); p.isNarrowing && p.narrowedCount < finishedCount && finishedCount < recoveryWindow && p.queuedCount > 0 {
		p.narrowedCount, p.markedUntil = finishedCount, now.Add(recoveryPeriod)
		return false
	}
	p.isLimited = false
	return true
}

// buildMarker returns the marker to commit with current.
func (p *partition) buildMarker(current checkpoint, now time.Time) commitmeta.Marker {
	maps.DeleteFunc(p.scores, func(offset int64, _ int) bool { return current.Covers(offset) })
	startCount := p.inheritedStarts
	isOwnStart := p.isMarked && !p.isHalted
	if isOwnStart {
		startCount++
	}
	isNeeded := current.Offset() == p.markedOffset || len(p.scores) > 0 || isOwnStart && now.Before(p.markedUntil)
	if !isNeeded || startCount == 0 {
		return p.addSnoozes(commitmeta.Marker{}, current, now)
	}
	return p.addSnoozes(commitmeta.NewMarker(startCount, p.scores), current, now)
}

// needsMarkerCommit reports whether to commit marker even with an unchanged checkpoint.
func (p *partition) needsMarkerCommit(marker commitmeta.Marker) bool {
	return marker != p.storedMarker || len(p.storeWaiters) > 0 || p.hasUncommittedProgress()
}

func (p *partition) beginMarkerCommit(marker commitmeta.Marker) markerCommit {
	commit := markerCommit{marker, p.storeWaiters, p.isLimited, p.countFinished()}
	p.storeWaiters = nil
	return commit
}

// endMarkerCommit reports whether more records may be delivered. They may after a
// failure too, as far as the commitLease allows: detecting crashes is no reason to stop.
func (p *partition) endMarkerCommit(commit markerCommit, isStored bool) bool {
	if isStored {
		p.storedMarker = commit.marker
	}
	if commit.isMarking {
		p.deliveryLimit = p.computeDeliveryLimit(commit.finishedTotal)
		p.isLimited = p.isLimited && p.inheritedStarts > 0
	}
	return commit.isMarking
}

// isNextRecordSuspect reports whether the next record to deliver is in the window
// within which the previous owner has crashed.
func (p *partition) isNextRecordSuspect() bool {
	if p.isNarrowing {
		return p.isLimited && p.inheritedStarts >= 3 && p.deliveredTotal < narrowWindow
	}
	return p.isLimited && p.inheritedStarts >= 2 && p.deliveredTotal < recoveryWindow
}

// trackDelivery counts the records of c as delivered, requests a commit if many
// earlier ones have finished, and returns the claim for their chunk.
func (p *partition) trackDelivery(c *claim, recordCount int) source.Claim {
	if committer := c.settler.committer; committer.pacer.takeEarlyCommit(p.countFinished() - p.committedTotal) {
		committer.commitRequested.notify()
	}
	isSuspect := p.isNextRecordSuspect()
	for offset := range p.scores {
		isSuspect = isSuspect || offset >= c.batch.records[c.baseIndex].Offset
	}
	p.deliveredTotal += recordCount
	if isSuspect {
		return suspectClaim{c}
	}
	return c
}

// suspectClaim is a [source.SuspectClaim] that keeps its scores in the commit metadata.
type suspectClaim struct{ *claim }

func (c suspectClaim) LoadCrashScore(i int) int {
	c.settler.mu.Lock()
	defer c.settler.mu.Unlock()
	return c.partition.scores[c.batch.records[c.baseIndex+i].Offset]
}

func (c suspectClaim) StoreCrashScore(i, score int, done func()) {
	p, offset := c.partition, c.batch.records[c.baseIndex+i].Offset
	c.settler.mu.Lock()
	defer c.settler.mu.Unlock()
	if p.scores == nil {
		p.scores = map[int64]int{}
	}
	p.scores[offset] = score
	if score == 0 {
		delete(p.scores, offset)
	}
	p.storeWaiters = append(p.storeWaiters, done)
	c.settler.committer.commitRequested.notify()
}

package delay

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// maxStatusTenants bounds the tenants among which the status looks for the earliest due time.
const maxStatusTenants = 1024

// index is the state machine of one member: the partitions that it has read, the entries
// that it holds, and the writes that it owes. It does no I/O and reads no clock.
type index struct {
	leaseDuration time.Duration

	partitions       map[record.TopicPartition]*partition
	lastAssignmentID uint64
	schedule         schedule
	holds            holdTable
	writes           []controlWrite // not yet taken
	lastLateness     time.Duration

	loaded []*partition // the storage of listLoaded
}

// delivery is a due entry with its value.
type delivery struct {
	hold  *hold
	value []byte
}

func newIndex(leaseDuration time.Duration) *index {
	return &index{
		leaseDuration: leaseDuration, partitions: map[record.TopicPartition]*partition{},
		schedule: schedule{tenants: tenantTable{byID: map[uint64]*tenant{}}, payloads: map[*node][]byte{}, cacheLimit: defaultCacheBytes},
		holds:    holdTable{countByKey: map[holdKey]int{}},
	}
}

// extensionInterval is the time between the extensions of a lease. The rest of
// the lease outlasts the publisher's timeout for one request.
func (x *index) extensionInterval() time.Duration { return x.leaseDuration / 8 }

// leaseGracePeriod is how long an owner follows a log before it lets a lease expire.
func (x *index) leaseGracePeriod() time.Duration { return x.leaseDuration * 7 / 20 }

// assignPartitions adds names to the owned partitions, and forgets those that are not owned.
func (x *index) assignPartitions(names []record.TopicPartition) {
	for _, name := range names {
		if x.partitions[name] == nil {
			x.partitions[name] = newPartition(name, &x.schedule)
		}
		if p := x.partitions[name]; p.assignmentID == 0 {
			x.lastAssignmentID++
			p.assignmentID = x.lastAssignmentID
		}
	}
	maps.DeleteFunc(x.partitions, func(_ record.TopicPartition, p *partition) bool { return p.assignmentID == 0 })
}

// revokePartitions ends the ownership of names, and leases their unsettled entries, so
// that the handlers continue. The next owner may start once isHandedOver is true for each result.
func (x *index) revokePartitions(names []record.TopicPartition, now time.Time) []*hold {
	revoked := map[record.TopicPartition]bool{}
	for _, name := range names {
		if p := x.partitions[name]; p != nil && p.assignmentID != 0 {
			p.suspendEntries()
			revoked[name] = true
		}
	}
	holds := x.holds.listHolds(func(h *hold) bool { return revoked[h.queue] })
	for _, h := range holds {
		h.isLeased = true
		x.flushHold(h, now)
	}
	return holds
}

// isHandedOver reports whether a new owner of the partition would not deliver h's entry by mistake.
func (h *hold) isHandedOver() bool { return h.hasEnded() || h.isLeaseStored || h.isDeleted }

// resetPartition forgets what has been read of p, which is read again from offset.
func (x *index) resetPartition(p *partition, offset int64) {
	isOwned := p.assignmentID != 0
	p.suspendEntries()
	next := newPartition(p.name, &x.schedule)
	next.nextOffset, x.partitions[p.name] = offset, next
	if isOwned {
		x.lastAssignmentID++
		next.assignmentID = x.lastAssignmentID
	}
}

// resetTopic forgets the log of topic, and returns how many entries of owned partitions are lost.
func (x *index) resetTopic(topic string) (lostCount int) {
	for name, p := range x.partitions {
		if name.Topic != topic {
			continue
		}
		if p.assignmentID != 0 {
			lostCount += len(p.nodes)
		}
		x.resetPartition(p, 0)
	}
	return lostCount
}

// setTopicDeleted stops or resumes the writes of topic's holds. They resume in a
// recreated topic, since a lease may have been written to it before that was known.
func (x *index) setTopicDeleted(topic string, isDeleted bool, now time.Time) {
	for _, h := range x.holds.listHolds(func(h *hold) bool { return h.isDeleted != isDeleted && h.queue.Topic == topic }) {
		h.isDeleted = isDeleted
		x.flushHold(h, now)
	}
}

// listLoaded returns the partitions whose entries may be delivered. The next call overwrites the result.
func (x *index) listLoaded() []*partition {
	clear(x.loaded)
	x.loaded = x.loaded[:0]
	for _, p := range x.partitions {
		if p.isLoaded {
			x.loaded = append(x.loaded, p)
		}
	}
	return x.loaded
}

// advanceTime makes entries due, and requests payloads and probes. It returns the time
// until it has more to do, at most maxWait.
func (x *index) advanceTime(now time.Time, maxWait time.Duration) time.Duration {
	loaded, horizon := x.listLoaded(), prefetchHorizon
	for _, p := range x.partitions {
		if p.assignmentID != 0 && !p.isLoaded {
			horizon = loadingHorizon
		}
	}
	x.schedule.setHorizon(horizon, loaded, now)
	for _, p := range loaded {
		maxWait = x.schedule.promoteDue(p, now, maxWait)
		if p.takeProbe(now) {
			x.writes = append(x.writes, controlWrite{queue: p.name})
		}
	}
	if x.schedule.requestPayloads(loaded, now) {
		return 0
	}
	return maxWait
}

// takeDue returns up to limit entries, from the tenants in turn.
func (x *index) takeDue(limit int, now time.Time) (deliveries []delivery) {
	for len(deliveries) < limit && x.holds.hasCapacity() {
		t := x.schedule.tenants.rotateTenants(deliveryRotation)
		if t == nil {
			break
		}
		if !x.schedule.tenants.isBelowLimit(t) { // the limit has fallen
			x.schedule.tenants.updateTenant(t)
			continue
		}
		n := t.nodes[payloadLoaded].head
		key := holdKey{n.partition.name, n.id.origin}
		if x.holds.countByKey[key] > 0 {
			x.schedule.detachNode(n) // until endHold
			continue
		}
		t.deliveredCount++
		h := &hold{holdKey: key, generation: n.id.generation, tenant: t, payloadBytes: n.payloadBytes(), assignmentID: n.partition.assignmentID, offset: n.offset}
		x.holds.addHold(h)
		x.lastLateness = convertMillis(max(n.partition.clock.estimateAt(now)-n.due, 0))
		deliveries = append(deliveries, delivery{h, x.schedule.withdrawNode(n)})
	}
	return deliveries
}

// beginReads returns the next payload read of each owned partition that match accepts.
func (x *index) beginReads(match func(record.TopicPartition) bool) (reads []payloadRead) {
	for _, p := range x.listLoaded() {
		if !p.reads.hasWork() || !match(p.name) {
			continue
		}
		if nodes, maxBytes := p.reads.beginRead(x.schedule.isRefilling); len(nodes) > 0 {
			reads = append(reads, payloadRead{p, nodes, maxBytes})
		}
	}
	return reads
}

// endRead takes the values of the first nodes of read. One that is nil is no longer in the
// log, which then has a later record with its key, or has had a tombstone.
func (x *index) endRead(read payloadRead, values [][]byte, now time.Time) {
	for i, value := range values {
		switch n := read.nodes[i]; {
		case n.payloadState != payloadRequested:
		case value == nil:
			read.partition.removeNode(n, now)
		default:
			x.schedule.storePayload(n, value)
		}
	}
	read.partition.reads.endRead(len(values))
}

// addLease returns the hold of an entry that has been stored as a lease, by a write that began at sentAt.
func (x *index) addLease(queue record.TopicPartition, id entryID, sentAt time.Time) *hold {
	h := &hold{holdKey: holdKey{queue, id.origin}, generation: id.generation, isLeased: true, isLeaseStored: true, writeAt: sentAt.Add(x.extensionInterval())}
	x.holds.addHold(h)
	return h
}

// settleHold gives h its outcome, unless it has one.
func (x *index) settleHold(h *hold, outcome ack.Outcome, now time.Time) {
	if h.outcome != 0 {
		return
	}
	x.holds.setOutcome(h, outcome)
	if h.tenant != nil {
		h.tenant.deliveredCount--
		x.schedule.tenants.updateTenant(h.tenant)
		h.tenant = nil
	}
	if p := x.partitions[h.queue]; p != nil && outcome != ack.Release && !h.isDeleted {
		p.deleteEntry(h.id(), now)
	}
	x.flushHold(h, now)
}

// flushHold queues the write that h needs at now, or ends h if it needs no more.
func (x *index) flushHold(h *hold, now time.Time) {
	write := controlWrite{queue: h.queue, key: messageKey{h.id(), overrideKey}, hold: h}
	switch {
	case h.isWriting || h.hasEnded():
		return
	case h.outcome != 0 && h.isDeleted, h.outcome == ack.Release && !h.isLeased:
		x.endHold(h, nil)
		return
	case now.Before(h.writeAt), h.outcome == 0 && (!h.isLeased || h.isDeleted):
		return
	case h.outcome == 0:
		// The lease runs from the append, which may be long before the confirmation.
		write.lease, h.writeAt = x.leaseDuration, now.Add(x.extensionInterval())
	case h.outcome != ack.Release:
		write.key.keyType = entryKey
	}
	h.isWriting, x.writes = true, append(x.writes, write)
}

// endWrite takes the result of a write that has a hold.
func (x *index) endWrite(write controlWrite, err error, now time.Time) {
	h := write.hold
	h.isWriting, h.hasFailed = false, err != nil
	switch {
	case h.hasEnded():
	case err != nil:
		h.writeAt = now.Add(writeRetryInterval)
	case write.lease == 0:
		if p := x.partitions[h.queue]; p != nil && write.key.keyType == entryKey {
			p.deleteEntry(h.id(), now) // it may have been loaded since the settlement
		}
		x.endHold(h, nil)
	default:
		h.isLeaseStored = true
	}
	x.flushHold(h, now)
}

// endHold ends h, which has an outcome, and schedules the entry that has waited for that.
func (x *index) endHold(h *hold, err error) {
	p := x.partitions[h.queue]
	if !x.holds.removeHold(h, err) || p == nil {
		return
	}
	if n := p.nodes[h.origin]; n != nil && n.state == stateHeld {
		x.schedule.attachNode(n, stateWaiting)
	}
}

// abandonHolds ends every hold with err. No more writes follow.
func (x *index) abandonHolds(err error) {
	for h := x.holds.all.head; h != nil; h = x.holds.all.head {
		if h.outcome == 0 {
			x.holds.setOutcome(h, ack.Release)
		}
		x.endHold(h, err)
	}
}

// runMaintenance queues extensions, retries and the tombstones of garbage.
func (x *index) runMaintenance(now time.Time) {
	for _, h := range x.holds.listHolds(func(h *hold) bool { return h.isLeased || h.hasFailed }) {
		x.flushHold(h, now)
	}
	for _, p := range x.listLoaded() {
		p.shrinkMemory()
		for _, key := range p.collectGarbage(now) {
			x.writes = append(x.writes, controlWrite{queue: p.name, key: key})
		}
	}
}

// takeWrites returns the queued writes, in order.
func (x *index) takeWrites() (writes []controlWrite) {
	writes, x.writes = x.writes, nil
	return writes
}

// listUnreadable returns an error for each loaded partition that has unreadable records.
func (x *index) listUnreadable() (errs map[string]error) {
	errs = map[string]error{}
	for _, p := range x.listLoaded() {
		if len(p.unreadable) > 0 {
			errs[p.name.String()] = fmt.Errorf("%d records cannot be read, and are kept until they are deleted; the latest was at offset %d: %w",
				len(p.unreadable), p.lastUnreadableOffset, p.lastUnreadableErr)
		}
	}
	return errs
}

// buildStatus returns all but IsActive. NextDue is on the broker's clock, and omits leases that are live.
func (x *index) buildStatus(now time.Time) source.DelayStatus {
	status, nextDue := source.DelayStatus{Lateness: x.lastLateness}, int64(math.MaxInt64)
	observeNode := func(n *node) {
		if n != nil {
			nextDue = min(nextDue, n.due)
			status.Lateness = max(status.Lateness, convertMillis(n.partition.clock.estimateAt(now)-n.due))
		}
	}
	for _, p := range x.partitions {
		if p.assignmentID != 0 {
			status.PendingCount += len(p.nodes)
		}
		if p.isLoaded {
			observeNode(p.waiting[relativeClock].findEarliest())
			observeNode(p.waiting[absoluteClock].findEarliest())
		}
	}
	visitCount := 0
	for _, t := range x.schedule.tenants.byID {
		for _, nodes := range t.nodes {
			observeNode(nodes.head)
		}
		visitCount++
		if visitCount == maxStatusTenants {
			break
		}
	}
	if nextDue != math.MaxInt64 {
		status.NextDue = time.UnixMilli(nextDue)
	}
	return status
}

// listPartitions returns the names of the partitions that have been read.
func (x *index) listPartitions() []record.TopicPartition {
	return slices.Collect(maps.Keys(x.partitions))
}

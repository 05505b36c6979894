package delay

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const (
	maintenanceInterval = 250 * time.Millisecond

	// minTimerInterval makes entries that are due close together one delivery.
	minTimerInterval = 2 * time.Millisecond
)

// deliverer is the goroutine that advances the index, and passes due entries to the sink.
// It runs until Close, since leases are extended during a drain.
type deliverer struct {
	*environment
	deliveryMu sync.Mutex // held from selecting entries until the sink has them; taken before mu

	unreadable map[string]error // as last reported; runDeliveryLoop owns it
}

func (d *deliverer) runDeliveryLoop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for maintainedAt := time.Now(); d.wakeDeliverer.waitForSignal(d.openCtx, timer.C); {
		if time.Since(maintainedAt) >= maintenanceInterval {
			maintainedAt = time.Now()
			d.runMaintenance()
		}
		wait := d.deliverDue()
		if wait > 0 {
			wait = max(min(wait, time.Until(maintainedAt.Add(maintenanceInterval))), minTimerInterval)
		}
		timer.Reset(wait)
	}
}

// deliverDue makes one step, and returns the time until the next.
func (d *deliverer) deliverDue() (wait time.Duration) {
	d.deliveryMu.Lock()
	defer d.deliveryMu.Unlock()
	if d.fetchCtx.Err() != nil {
		return maintenanceInterval
	}
	demand, tenantLimit := min(d.sink.Demand(), maxStepNodes), d.sink.TenantLimit()
	d.mu.Lock()
	d.index.schedule.tenants.limit = tenantLimit
	now := d.config.readClock()
	wait = d.index.advanceTime(now, maintenanceInterval)
	deliveries := d.index.takeDue(demand, now)
	if slices.ContainsFunc(d.index.listLoaded(), func(p *partition) bool { return p.reads.hasWork() }) {
		notifyAll(d.readSignals)
	}
	if len(d.index.writes) > 0 {
		d.wakeWriter.notify()
	}
	d.mu.Unlock()

	if len(deliveries) == 0 {
		return wait
	}
	d.sink.Deliver(d.buildChunks(deliveries)...)
	return 0 // there may be more demand, and the cache has room
}

// buildChunks returns a chunk for each queue partition of deliveries.
func (d *deliverer) buildChunks(deliveries []delivery) (chunks []*source.Chunk) {
	byPartition := map[record.TopicPartition][]delivery{}
	for _, due := range deliveries {
		byPartition[due.hold.queue] = append(byPartition[due.hold.queue], due)
	}
	for _, first := range deliveries {
		partition := first.hold.queue
		members := byPartition[partition]
		if members == nil {
			continue
		}
		delete(byPartition, partition)
		records, states, holds := make([]record.Raw, len(members)), make([]source.DelayState, len(members)), make([]*hold, len(members))
		for i, due := range members {
			var entry source.DelayEntry
			_, _ = decodeEntry(&entry, due.hold.id(), due.value, false) // parseMessage has validated it
			records[i], states[i], holds[i] = entry.Record, entry.DelayState, due.hold
		}
		chunks = append(chunks, &source.Chunk{
			Records: records, Claim: d.newClaim(holds, states), Queue: &source.QueueChunk{Partition: partition, States: states},
		})
	}
	return chunks
}

func (d *deliverer) runMaintenance() {
	var unreadable map[string]error
	d.updateIndex(func(now time.Time) {
		d.index.runMaintenance(now)
		unreadable = d.index.listUnreadable()
	})
	for subject := range d.unreadable {
		if unreadable[subject] == nil {
			d.sink.Report(monitor.Problem{Cause: monitor.EntryUnreadable, Subject: subject})
		}
	}
	for subject, err := range unreadable {
		d.sink.Report(monitor.Problem{Cause: monitor.EntryUnreadable, Subject: subject, Err: err})
	}
	d.unreadable = unreadable
}

// waitForDelivery returns once the sink has all entries that were selected before the call.
func (d *deliverer) waitForDelivery() {
	d.deliveryMu.Lock()
	defer d.deliveryMu.Unlock()
}

// claim is the [source.Claim] of a chunk or a lease.
type claim struct {
	*environment
	holds []*hold
}

// Settle implements [source.Claim].
func (c *claim) Settle(from, to int, outcome ack.Outcome) {
	c.updateIndex(func(now time.Time) {
		for _, h := range c.holds[from:to] {
			c.index.settleHold(h, outcome, now)
		}
	})
}

// Confirm implements [source.Claim].
func (c *claim) Confirm(ctx context.Context, i int) error {
	h := c.holds[i]
	c.mu.Lock()
	if h.hasEnded() {
		defer c.mu.Unlock()
		return h.err
	}
	if h.ended == nil {
		h.ended = make(chan struct{})
	}
	ended := h.ended
	c.mu.Unlock()
	select {
	case <-ended:
		return h.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

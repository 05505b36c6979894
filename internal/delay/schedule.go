package delay

import (
	"bytes"
	"container/heap"
	"slices"
	"time"
)

const (
	// defaultCacheBytes bounds the payloads of entries that are not delivered. The
	// reserve for tenants that have no loaded entry is a quarter more.
	defaultCacheBytes = 32 << 20

	// payloadOverhead is the bytes that a cached payload takes beyond its value.
	payloadOverhead = 64

	// A refill covers prefetchHorizon, and begins when an entry without a payload is due
	// within a third of that. Each pass over the log then serves many entries.
	prefetchHorizon = 45 * time.Second

	// loadingHorizon replaces prefetchHorizon while a partition is being loaded, whose
	// entries may be due before those that would otherwise fill the cache.
	loadingHorizon = 3 * time.Second

	// maxStepNodes bounds the work of one step, during which settlements wait.
	maxStepNodes = 1024
)

// prefetchedClocks omits leaseClock: a lease rarely expires.
var prefetchedClocks = [...]clockType{relativeClock, absoluteClock}

// nodeState says which structure has a node.
type nodeState uint8

const (
	stateWaiting nodeState = iota // a heap of its partition
	stateDue                      // a queue of its tenant
	stateHeld                     // none: this member holds the record, in some generation
)

// payloadState says whether a node's value is in memory.
type payloadState uint8

const (
	payloadAbsent payloadState = iota
	payloadRequested
	payloadLoaded
	payloadStateCount
)

func (n *node) payloadBytes() int { return int(n.valueBytes) + payloadOverhead }

// cachedBytes is what n takes of the cache.
func (n *node) cachedBytes() int {
	if n.payloadState == payloadAbsent {
		return 0
	}
	return n.payloadBytes()
}

// findHeap returns the heap that has n in stateWaiting.
func (n *node) findHeap() *dueHeap {
	return &n.partition.waiting[n.clock][min(n.payloadState, payloadRequested)]
}

// schedule moves the nodes of all partitions from their heaps to their tenants' queues,
// and decides which payloads are in memory. It does no I/O.
type schedule struct {
	tenants  tenantTable
	payloads map[*node][]byte

	cacheLimit, cachedBytes int
	horizon                 time.Duration
	isRefilling             bool // a refill has more steps
}

// attachNode puts n, which no structure has, in state.
func (s *schedule) attachNode(n *node, state nodeState) {
	n.state = state
	switch state {
	case stateWaiting:
		heap.Push(n.findHeap(), n)
	case stateDue:
		t := s.tenants.ensureTenant(n.tenant)
		t.addNode(n)
		s.tenants.updateTenant(t)
	case stateHeld:
	}
}

// detachNode undoes attachNode.
func (s *schedule) detachNode(n *node) {
	switch n.state {
	case stateWaiting:
		heap.Remove(n.findHeap(), int(n.heapIndex))
	case stateDue:
		t := s.tenants.byID[n.tenant]
		t.removeNode(n)
		s.tenants.updateTenant(t)
	case stateHeld:
	}
	n.state = stateHeld
}

func (s *schedule) setState(n *node, state nodeState) {
	s.detachNode(n)
	s.attachNode(n, state)
}

// setPayloadState changes n.payloadState. A tenant keeps its position in the rotations.
func (s *schedule) setPayloadState(n *node, state payloadState) {
	if n.payloadState == payloadLoaded {
		delete(s.payloads, n)
	}
	s.cachedBytes -= n.cachedBytes()
	switch {
	case n.state == stateDue:
		t := s.tenants.byID[n.tenant]
		t.removeNode(n)
		n.payloadState = state
		t.addNode(n)
		s.tenants.updateTenant(t)
	case n.state == stateWaiting && (n.payloadState == payloadAbsent) != (state == payloadAbsent):
		s.detachNode(n)
		n.payloadState = state
		s.attachNode(n, stateWaiting)
	default:
		n.payloadState = state
	}
	s.cachedBytes += n.cachedBytes()
}

// storePayload caches value, which n then owns.
func (s *schedule) storePayload(n *node, value []byte) {
	s.setPayloadState(n, payloadLoaded)
	s.payloads[n] = value
}

// withdrawNode detaches n, and removes and returns its payload, if it has one.
func (s *schedule) withdrawNode(n *node) (value []byte) {
	if n.payloadState == payloadLoaded {
		value = s.payloads[n]
	}
	s.detachNode(n)
	s.setPayloadState(n, payloadAbsent)
	return value
}

// addNode schedules the new node n. It keeps value if that saves a read soon, in a
// quarter of the cache: the rest is for entries that are selected by due time.
func (s *schedule) addNode(n *node, value []byte, isDueSoon bool) {
	n.state = stateHeld
	if isDueSoon && n.clock != leaseClock && s.cachedBytes+n.payloadBytes() <= s.cacheLimit/4 {
		s.storePayload(n, bytes.Clone(value))
	}
	s.attachNode(n, stateWaiting)
}

func (s *schedule) requestPayload(n *node, priority readPriority) {
	s.setPayloadState(n, payloadRequested)
	n.partition.reads.addNode(n, priority)
}

// promoteDue gives tenants some of p's nodes that are due at now. It returns the
// time until it has more to do, at most maxWait.
func (s *schedule) promoteDue(p *partition, now time.Time, maxWait time.Duration) time.Duration {
	for clock := range clockTypeCount {
		present, heaps := p.computePresent(clock, now), &p.waiting[clock]
		for range maxStepNodes {
			next := heaps.findEarliest()
			if next == nil || next.due > present {
				break
			}
			s.setState(next, stateDue)
		}
		// The present of a lease advances only with a fetch, which causes a step.
		if next := heaps.findEarliest(); next != nil && (clock != leaseClock || next.due <= present) {
			maxWait = min(maxWait, convertMillis(max(next.due-present, 0)))
		}
	}
	return maxWait
}

// setHorizon sets the horizon of refills. If that shortens it, the payloads of partitions
// that are due later are dropped.
func (s *schedule) setHorizon(horizon time.Duration, partitions []*partition, now time.Time) {
	previous := s.horizon
	s.horizon = horizon
	if horizon >= previous {
		return
	}
	for _, p := range partitions {
		for _, clock := range prefetchedClocks {
			end := p.computePresent(clock, now) + horizon.Milliseconds()
			for _, n := range slices.Clone(p.waiting[clock][payloadRequested]) {
				if n.due > end {
					s.setPayloadState(n, payloadAbsent)
				}
			}
		}
	}
}

// requestPayloads selects the next payloads to read, and reports whether it has more to do.
func (s *schedule) requestPayloads(partitions []*partition, now time.Time) (hasMore bool) {
	s.isRefilling = (s.isRefilling || s.cachedBytes <= s.cacheLimit/2) && s.refillCache(partitions, now)
	for range maxStepNodes {
		if s.cachedBytes >= s.cacheLimit+s.cacheLimit/4 {
			return s.isRefilling
		}
		t := s.tenants.rotateTenants(reserveRotation)
		if t == nil {
			return s.isRefilling
		}
		s.requestPayload(t.nodes[payloadAbsent].head, urgentRead)
	}
	return true
}

// refillCache requests payloads in about the order of their delivery, and reports
// whether there are more that fit.
func (s *schedule) refillCache(partitions []*partition, now time.Time) (hasMore bool) {
	requestCount := 0
	tryRequest := func(n *node, priority readPriority) bool {
		if s.cachedBytes+n.payloadBytes() > s.cacheLimit {
			return false
		}
		s.requestPayload(n, priority)
		requestCount++
		return true
	}
	for t := s.tenants.rotateTenants(refillRotation); t != nil; t = s.tenants.rotateTenants(refillRotation) {
		n, priority := t.nodes[payloadAbsent].head, bulkRead
		if t.cachedBytes == 0 { // it must not wait for a pass over the log
			priority = urgentRead
		}
		if !tryRequest(n, priority) {
			return false
		}
		if requestCount >= maxStepNodes {
			return true
		}
	}

	// Entries are spread over the partitions by a hash, so taking one from each heap
	// in turn approximates the order of their due times.
	type candidate struct {
		nodes   *dueHeap
		horizon int64
	}
	var candidates []candidate
	isNeeded := s.isRefilling
	for _, p := range partitions {
		for _, clock := range prefetchedClocks {
			nodes, present := &p.waiting[clock][payloadAbsent], p.computePresent(clock, now)
			if horizon := present + s.horizon.Milliseconds(); nodes.hasDueBy(horizon) {
				candidates = append(candidates, candidate{nodes, horizon})
				isNeeded = isNeeded || nodes.hasDueBy(present+s.horizon.Milliseconds()/3)
			}
		}
	}
	for isNeeded && requestCount < maxStepNodes {
		isNeeded = false
		for _, c := range candidates {
			if c.nodes.hasDueBy(c.horizon) && tryRequest((*c.nodes)[0], bulkRead) {
				isNeeded = true
			}
		}
	}
	return isNeeded
}

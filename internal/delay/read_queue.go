package delay

import (
	"cmp"
	"slices"
)

const (
	// One fetch covers the following payloads while at most maxReadGap bytes lie between
	// their batches, up to about maxReadBytes.
	maxReadGap, maxReadBytes = maxScatteredBytes, 1 << 20

	maxReadNodes = 4096
)

// readPriority selects a queue of payload reads.
type readPriority uint8

const (
	urgentRead readPriority = iota // a tenant has few loaded entries or none
	bulkRead
	readPriorityCount
)

// readPass is nodes whose payloads are read in one pass over the log. It may have
// some that no longer need them.
type readPass struct {
	current []*node // by offset
	next    []*node // those that wait for the next pass
}

// readQueue orders the payload reads of one partition by offset, so that a batch is
// fetched once for all its entries that are due soon. One read is in flight at a time.
type readQueue struct {
	passes     [readPriorityCount]readPass
	priority   readPriority // of the latest read
	isInFlight bool
}

// payloadRead is one partition's part of a fetch. The id and offset of its nodes are immutable.
type payloadRead struct {
	partition *partition
	nodes     []*node // by offset
	maxBytes  int32
}

func (q *readQueue) addNode(n *node, priority readPriority) {
	q.passes[priority].next = append(q.passes[priority].next, n)
}

// hasWork reports whether beginRead may return nodes.
func (q *readQueue) hasWork() bool {
	return !q.isInFlight && slices.ContainsFunc(q.passes[:], func(p readPass) bool { return len(p.current)+len(p.next) > 0 })
}

// beginRead returns the next nodes to read, if any, from the priorities in turn. While
// isRefilling it starts no bulk pass, which is about to get more nodes.
func (q *readQueue) beginRead(isRefilling bool) (nodes []*node, maxBytes int32) {
	if q.isInFlight {
		return nil, 0
	}
	for range readPriorityCount {
		q.priority = (q.priority + 1) % readPriorityCount
		pass := &q.passes[q.priority]
		pass.skipObsolete()
		if len(pass.current) == 0 && (q.priority == urgentRead || !isRefilling) {
			pass.current, pass.next = pass.next, nil
			slices.SortFunc(pass.current, func(a, b *node) int { return cmp.Compare(a.offset, b.offset) })
			pass.skipObsolete()
		}
		if len(pass.current) > 0 {
			q.isInFlight = true
			return pass.selectPrefix()
		}
	}
	return nil, 0
}

// endRead ends the read in flight, which has passed its first nodeCount nodes.
func (q *readQueue) endRead(nodeCount int) {
	pass := &q.passes[q.priority]
	q.isInFlight, pass.current = false, pass.current[nodeCount:]
}

func (p *readPass) skipObsolete() {
	for len(p.current) > 0 && p.current[0].payloadState != payloadRequested {
		p.current = p.current[1:]
	}
	if len(p.current) == 0 {
		p.current = nil
	}
}

// selectPrefix returns the nodes that one fetch is to cover, and the size of that fetch.
func (p *readPass) selectPrefix() (nodes []*node, maxBytes int32) {
	first, count := p.current[0], 1
	end := int64(first.batchBytes)
	for _, n := range p.current[1:min(len(p.current), maxReadNodes)] {
		start := int64(n.batchPosition - first.batchPosition)
		if start > end+maxReadGap || start > 0 && start+int64(n.batchBytes) > maxReadBytes {
			break
		}
		end, count = max(end, start+int64(n.batchBytes)), count+1
	}
	return p.current[:count:count], int32(end)
}

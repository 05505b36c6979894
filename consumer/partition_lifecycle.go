package consumer

import (
	"fmt"

	"go.uber.org/zap"
)

// partitionLifecycle makes the changes to a partition that involve several
// components. It has no state, and its methods take mu unless they say otherwise.
type partitionLifecycle struct {
	*environment
	metadata        *metadataCache
	assignment      *assignment
	fetchers        *fetcherPool
	buffer          *fetchBuffer
	delivery        *deliveryQueue
	commitRequested signal
}

// activatePartitions lets tps be initialized and fetched, once OnAssigned has returned.
func (l *partitionLifecycle) activatePartitions(tps []topicPartition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.assignment.findOwned(tps) { // a seek in the callback replaces a partition
		p.isAnnounced = true
	}
	l.fetchers.startFetchers()
	l.metadata.wakeRefresher.notify()
}

// haltPartitions ends the fetches and deliveries of those of tps that are owned,
// and returns them.
func (l *partitionLifecycle) haltPartitions(tps []topicPartition) []*partition {
	l.mu.Lock()
	halted := l.assignment.findOwned(tps)
	for _, p := range halted {
		p.isHalted = true
	}
	l.mu.Unlock()
	l.delivery.waitForDeliveries()
	return halted
}

// releasePartitions removes partitions, with their lag and problems. No later
// commit includes them.
func (l *partitionLifecycle) releasePartitions(partitions []*partition) {
	l.mu.Lock()
	for _, p := range partitions {
		l.removePartition(p)
	}
	l.mu.Unlock()
	for _, p := range partitions {
		l.sink.SetLag(p.TopicPartition, -1)
		l.reportFetchProblem(p.TopicPartition, nil)
	}
}

// removePartition takes p out of the assignment and the budgets. The caller holds mu.
func (l *partitionLifecycle) removePartition(p *partition) {
	if p.isRemoved {
		return
	}
	l.assignment.removePartition(p)
	l.delivery.releaseRecords(p.inFlightCount)
	l.buffer.dropPartition(p)
	l.commitRequested.notify() // ends the wait of a Confirm
}

// replacePartitions replaces each key of successors by its value, and makes the
// sink drop the former's records with cause. If a key is halted, it does nothing
// and returns false.
func (l *partitionLifecycle) replacePartitions(cause error, successors map[*partition]*partition) bool {
	var tps []topicPartition
	l.mu.Lock()
	for previous := range successors {
		if previous.isHalted {
			l.mu.Unlock()
			return false
		}
	}
	for previous, next := range successors {
		l.removePartition(previous)
		l.assignment.addSuccessor(previous, next)
		tps = append(tps, next.TopicPartition)
	}
	l.delivery.suspendDeliveries(tps)
	l.mu.Unlock()

	l.delivery.waitForDeliveries()
	l.sink.Abandon(cause, tps...)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.delivery.resumeDeliveries(tps)
	l.fetchers.startFetchers()
	l.metadata.wakeRefresher.notify()
	return true
}

// recoverPartition replaces p by next, because the log is no longer the one that
// p has read. A bounded source fails instead.
func (l *partitionLifecycle) recoverPartition(p, next *partition, cause error) {
	cause = l.config.wrapError(fmt.Errorf("%s: %w", p.TopicPartition, cause))
	if l.config.bounds != nil {
		l.sink.Fail(cause)
		return
	}
	isReplaced := l.replacePartitions(cause, map[*partition]*partition{p: next})
	if isReplaced {
		l.sink.Logger().Warn("reading the partition again from an earlier offset", zap.Error(cause))
	}
}

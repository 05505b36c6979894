package consumer

import (
	"fmt"
	"maps"
	"slices"
)

// assignment is the set of partitions that the member owns. Other components
// read its fields under mu.
type assignment struct {
	*environment
	partitions map[topicPartition]*partition
	isClosing  bool // no partition is added, and no goroutine is started for one
}

func newAssignment(env *environment) *assignment {
	return &assignment{environment: env, partitions: map[topicPartition]*partition{}}
}

// listPartitions returns the owned partitions, sorted. It takes mu.
func (a *assignment) listPartitions() []topicPartition {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(maps.Keys(a.partitions), comparePartitions)
}

// markClosing sets isClosing. It takes mu.
func (a *assignment) markClosing() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.isClosing = true
}

// addPartitions adds and returns those of tps that are not owned. The caller holds mu.
func (a *assignment) addPartitions(tps []topicPartition) (added []*partition) {
	for _, tp := range tps {
		if a.partitions[tp] == nil && !a.isClosing {
			a.partitions[tp] = newPartition(tp)
			added = append(added, a.partitions[tp])
		}
	}
	return added
}

// removePartition halts p and removes it. The caller holds mu.
func (a *assignment) removePartition(p *partition) {
	p.isHalted, p.isRemoved = true, true
	delete(a.partitions, p.TopicPartition)
}

// addSuccessor adds next in place of previous, which has been removed. The caller holds mu.
func (a *assignment) addSuccessor(previous, next *partition) {
	next.isAnnounced, next.endOffset, next.refreshFailed = previous.isAnnounced, previous.endOffset, previous.refreshFailed
	if a.config.Transactional && !next.isRewound && !next.isRecreated {
		next.origin = previous.getOrigin()
	}
	a.partitions[next.TopicPartition] = next
}

// findOwned returns those of tps that are owned. The caller holds mu.
func (a *assignment) findOwned(tps []topicPartition) (owned []*partition) {
	for _, tp := range tps {
		if p := a.partitions[tp]; p != nil {
			owned = append(owned, p)
		}
	}
	return owned
}

// requireActive returns the partitions for tps, or ErrNotAssigned if there are
// none, or one is halted or not owned. It takes mu.
func (a *assignment) requireActive(tps []topicPartition) ([]*partition, error) {
	if len(tps) == 0 {
		return nil, fmt.Errorf("%w: the assignment is empty", ErrNotAssigned)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, tp := range tps {
		if p := a.partitions[tp]; p == nil || p.isHalted {
			return nil, fmt.Errorf("%s: %w", tp, ErrNotAssigned)
		}
	}
	return a.findOwned(tps), nil
}

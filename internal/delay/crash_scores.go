package delay

import (
	"maps"
	"time"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// maxOverdueSuspects is how many entries that were due before the feed was opened are
// suspects. One of them may have crashed the last run.
const maxOverdueSuspects = 1024

// crashScores has the crash scores of a transactional queue's entries, which are stored in the
// commit metadata of their partitions. A lease could not store them: it is written outside a
// transaction, and so could restore a deleted entry. It does no I/O, and environment.mu guards it.
type crashScores struct {
	openedAt     time.Time
	overdueCount int
	byPartition  map[record.TopicPartition]*partitionScores
	waiters      []scoreWaiter // wait for the next transaction
}

// partitionScores is valid while its partition has assignmentID.
type partitionScores struct {
	assignmentID uint64
	byOffset     map[int64]int // by the offset of the entry; only those above zero
	isPruned     bool          // byOffset has no entry that was deleted before the assignment
}

type scoreWaiter struct {
	hold *hold
	done func()
}

// inheritScores takes the commit metadata that the assignment of name begins with.
func (s *crashScores) inheritScores(name record.TopicPartition, assignmentID uint64, metadata string) {
	marker, _ := commitmeta.CutMarker(metadata)
	scores := &partitionScores{assignmentID: assignmentID, byOffset: map[int64]int{}}
	maps.Copy(scores.byOffset, marker.DecodeScores())
	s.byPartition[name] = scores
}

// findScores returns nil if the assignment under which h was delivered has ended.
func (s *crashScores) findScores(h *hold) map[int64]int {
	if scores := s.byPartition[h.queue]; scores != nil && scores.assignmentID == h.assignmentID {
		return scores.byOffset
	}
	return nil
}

// hasSuspect reports whether one of holds, whose entries have states, is a suspect.
func (s *crashScores) hasSuspect(holds []*hold, states []source.DelayState) bool {
	for i, h := range holds {
		if s.findScores(h)[h.offset] > 0 || s.overdueCount < maxOverdueSuspects && states[i].Due.Before(s.openedAt) {
			s.overdueCount += len(holds)
			return true
		}
	}
	return false
}

// encodeMetadata returns the commit metadata of p, which has been loaded.
func (s *crashScores) encodeMetadata(p *partition) string {
	scores := s.byPartition[p.name]
	if !scores.isPruned && len(scores.byOffset) > 0 {
		live := map[int64]int{}
		for _, n := range p.nodes {
			if score := scores.byOffset[n.offset]; score > 0 {
				live[n.offset] = score
			}
		}
		scores.byOffset = live
	}
	scores.isPruned = true
	if len(scores.byOffset) == 0 {
		return ""
	}
	metadata, _ := commitmeta.NewMarker(1, scores.byOffset).EncodeWith(commitmeta.Checkpoint{}, "")
	return metadata
}

// suspectClaim is a [source.SuspectClaim].
type suspectClaim struct{ transactionalClaim }

func (c suspectClaim) LoadCrashScore(i int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.transactions.scores.findScores(c.holds[i])[c.holds[i].offset]
}

func (c suspectClaim) StoreCrashScore(i, score int, done func()) {
	t, h := c.transactions, c.holds[i]
	c.mu.Lock()
	defer c.mu.Unlock()
	if scores := t.scores.findScores(h); scores != nil && score > 0 {
		scores[h.offset] = score
	} else {
		delete(scores, h.offset)
	}
	t.scores.waiters = append(t.scores.waiters, scoreWaiter{h, done})
	t.commitRequested.notify()
}

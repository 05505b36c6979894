package scheduler

import (
	"iter"
	"maps"
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Partition is the state of one partition from its first record to its
// revocation. A later assignment gets a new Partition.
type Partition[S any] struct {
	record.TopicPartition
	SourceTopic string    // of a retry topic, the topic whose retries it has; otherwise empty
	IsClosing   bool      // it is being drained, so no successor becomes ready
	ProgressAt  time.Time // the start of the period in which no record has been settled
	IsQueue     bool      // its tasks have entries in the delay queue
	IsMovable   bool      // its tasks may go to the delay queue without the user's request
	LastOffset  int64     // the highest that it has had

	// Held has, in the order in which they are to be settled, the ordered tasks whose
	// successors were let run early. The scheduler does not use it.
	Held []*Task[S]

	order       source.Order
	groups      map[*source.Chunk]*TaskGroup[S]
	tail        *Task[S]    // of the ordered queue, with source.ByPartition
	tailByKey   keyTable[S] // of each ordered queue, with source.ByKey
	pausedTasks []*Task[S]  // those that would be ready if it were not paused
	inFlight    int
	isPaused    bool
}

// InFlight returns the number of tasks that are not Done or are still running.
func (p *Partition[S]) InFlight() int { return p.inFlight }

// IsPaused returns the value that was last given to [Scheduler.SetPaused].
func (p *Partition[S]) IsPaused() bool { return p.isPaused }

// FindGroup returns the tasks of chunk, or nil if none of them is in flight.
func (p *Partition[S]) FindGroup(chunk *source.Chunk) *TaskGroup[S] { return p.groups[chunk] }

// Groups yields the groups that have a task in flight, in no order.
func (p *Partition[S]) Groups() iter.Seq[*TaskGroup[S]] { return maps.Values(p.groups) }

func (p *Partition[S]) addPausedTask(t *Task[S]) {
	if !t.isInPausedTasks {
		p.pausedTasks, t.isInPausedTasks = append(p.pausedTasks, t), true
	}
}

func (p *Partition[S]) addGroup(group *TaskGroup[S], now time.Time) {
	if p.inFlight == 0 {
		p.ProgressAt = now
	}
	group.Partition, group.ArrivedAt, p.groups[group.Chunk] = p, now, group
	p.inFlight += group.inFlight
	p.LastOffset = max(p.LastOffset, group.Records[len(group.Records)-1].Offset)
}

// Unfinished yields the tasks that are not Done. The loop may change their stages.
func (p *Partition[S]) Unfinished() iter.Seq[*Task[S]] {
	return func(yield func(*Task[S]) bool) {
		for _, group := range p.groups {
			for t := range group.Unfinished() {
				if !yield(t) {
					return
				}
			}
		}
	}
}

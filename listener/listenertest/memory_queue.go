package listenertest

import (
	"context"
	"errors"
	"sync"

	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// memoryQueue is a delay queue that skips the time of a snooze or a NotBefore header,
// up to maxDelays times for each record. Every other record waits in place. It is its own feed.
type memoryQueue struct {
	memorySource
	sink   source.DelaySink
	writes sync.WaitGroup
}

func (q *memoryQueue) Open(sink source.DelaySink) source.DelayFeed {
	q.sink = sink
	return q
}

func (q *memoryQueue) Put(entry *source.DelayEntry, done func(error)) {
	q.writes.Go(func() {
		if entry.Reason != source.Snoozed && entry.Reason != source.Scheduled {
			done(errors.ErrUnsupported)
			return
		}
		done(nil)
		if entry.Generation+1 < maxDelays {
			q.sink.Deliver(&source.Chunk{
				Records: []listener.Raw{entry.Record}, Claim: q,
				Queue: &source.QueueChunk{States: []source.DelayState{entry.DelayState}},
			})
		}
	})
}

func (q *memoryQueue) Lease(_ *source.DelayEntry, done func(source.Claim, error)) {
	q.writes.Go(func() { done(nil, errors.ErrUnsupported) })
}

func (q *memoryQueue) Close(context.Context) error {
	q.writes.Wait()
	return nil
}

func (*memoryQueue) Status() source.DelayStatus          { return source.DelayStatus{} }
func (*memoryQueue) ListWatchedTopics([]string) []string { return nil }
func (*memoryQueue) ObserveWatchedTopics([]string)       {}

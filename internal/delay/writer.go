package delay

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// maxPutBytes bounds the puts of one putClass that the publisher or a sorter has, each counted with
// putOverhead. The rest of the publisher's buffer is for control writes, which must not wait for them.
const maxPutBytes, putOverhead = 12 << 20, 768

// putClass identifies a FIFO queue of puts. Leases and entries that are due soon are not
// sorted, and must not wait for those that are.
type putClass struct {
	topic    *queueTopic
	isSorted bool
}

// writer passes entries and control writes to the publisher, on one goroutine, since
// the publisher may block. environment.mu guards it.
type writer struct {
	*environment
	pending   ring[put]           // every put without a result
	queued    map[putClass][]*put // those that wait for their topic, or for maxPutBytes
	putBytes  map[putClass]int    // of the others
	sorters   map[record.TopicPartition]*putSorter
	callbacks sync.WaitGroup // the calls of put.done in progress; incremented under mu
}

// put is a call of Put or Lease. It is the observer of its write.
type put struct {
	writeAttempt
	entry   *source.DelayEntry
	isLease bool
	done    func(source.Claim, error)

	builtMessage *record.Message // if it is not nil, the message is stored in it and not written

	links          links[put] // zero once it has a result
	partitionCount int
	err            error // why it is not to be written
	partition      int32
	class          putClass
	sorter         *putSorter // nil unless it passes one
	weight         int        // its part of writer.putBytes
	sentAt         time.Time  // on Config.readClock
}

func getPutLinks(p *put) *links[put] { return &p.links }

// addPut queues p. The caller holds mu.
func (w *writer) addPut(p *put, topic *queueTopic) {
	p.writer, p.topic = w, topic
	w.pending.pushBack(p, getPutLinks)
	p.class = putClass{topic, !p.isLease && p.builtMessage == nil && p.entry.Due.Sub(w.config.readClock()) > maxBatchSpan}
	w.queued[p.class] = append(w.queued[p.class], p)
	w.wakeWriter.notify()
}

// isIdle reports whether every put has a result. The caller holds mu.
func (w *writer) isIdle() bool { return w.pending.head == nil }

func (w *writer) runWriteLoop() {
	for w.wakeWriter.waitForSignal(w.openCtx, nil) {
		controls, puts := w.takeWork()
		for _, c := range controls {
			w.enqueueMessage(c.write.buildMessage(w.config.readClock()), c)
		}
		for _, p := range puts {
			if p.err != nil {
				w.finishPut(p, p.err)
				continue
			}
			topic, now := Topic{p.topic.name, p.partitionCount}, w.config.readClock()
			var m record.Message
			if p.isLease {
				m = topic.buildMessage(p.entry, newDueTime(leaseClock, now.Add(w.config.LeaseDuration), now))
			} else {
				m = topic.BuildEntryMessage(p.entry, now)
			}
			if p.builtMessage != nil {
				*p.builtMessage = m
				w.finishPut(p, nil)
				continue
			}
			p.sentAt, p.startedAt = now, time.Now() // its time in a sorter is no failure
			w.enqueueMessage(m, p)
		}
	}
}

// takeWork returns the control writes, and the puts that are to be written or to fail.
func (w *writer) takeWork() (controls []*controlAttempt, puts []*put) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	for _, write := range w.index.takeWrites() {
		controls = append(controls, &controlAttempt{w.beginAttempt(w.topics[write.queue.Topic], now), write})
	}
	for class, queued := range w.queued {
		topic := class.topic
		if !topic.isWritable && !topic.isNeeded {
			topic.isNeeded, topic.checkAt = true, time.Time{}
			w.wakeManager.notify()
		}
		err := cmp.Or(topic.err, w.groupErr)
		for ; len(queued) > 0 && (err != nil || topic.isWritable && w.putBytes[class] < maxPutBytes); queued = queued[1:] {
			p := queued[0]
			p.writeAttempt, p.partitionCount, p.err = w.beginAttempt(topic, now), topic.metadata.PartitionCount, err
			p.weight = record.PayloadSize(&p.entry.Record) + putOverhead
			w.putBytes[class] += p.weight
			queued[0] = nil
			if !w.routePut(p) {
				puts = append(puts, p)
			}
		}
		w.queued[class] = queued
		if len(queued) == 0 {
			delete(w.queued, class)
		}
	}
	for name, sorter := range w.sorters {
		puts = sorter.appendBatch(puts)
		if sorter.isIdle() {
			delete(w.sorters, name)
		}
	}
	return controls, puts
}

// routePut sets the partition of p, and gives p to that partition's sorter unless it is to be
// written at once. The caller holds mu.
func (w *writer) routePut(p *put) (isSorted bool) {
	if p.err != nil || p.builtMessage != nil {
		return false
	}
	p.partition = Topic{p.topic.name, p.partitionCount}.FindPartition(p.entry)
	if !p.class.isSorted {
		return false
	}
	name := record.TopicPartition{Topic: p.topic.name, Partition: p.partition}
	if w.sorters[name] == nil {
		w.sorters[name] = new(putSorter)
	}
	p.sorter = w.sorters[name]
	p.sorter.addPut(p)
	return true
}

func (w *writer) beginAttempt(topic *queueTopic, now time.Time) writeAttempt {
	return writeAttempt{writer: w, topic: topic, cancelCount: topic.cancelCount.Load(), startedAt: now}
}

func (w *writer) enqueueMessage(m record.Message, observer source.WriteObserver) {
	if err := w.config.Publisher.Enqueue(w.openCtx, m, observer); err != nil {
		observer.Complete(err)
	}
}

// failTopic makes puts fail until topic has passed a check, and returns the reason. With
// shouldCancel it also ends the writes in flight, which the publisher would repeat.
func (w *writer) failTopic(topic *queueTopic, cause error, shouldCancel bool) error {
	w.mu.Lock()
	err := topic.err
	w.mu.Unlock()
	if err == nil { // the problem precedes the first put that fails
		err = wrapTopicError(w.config.Group, topic.name, cause)
		w.reportFailure(topic.name, err)
		w.mu.Lock()
		topic.err, topic.isWritable, topic.checkAt = err, false, time.Time{}
		w.mu.Unlock()
		w.wakeManager.notify()
	}
	if shouldCancel {
		topic.cancelCount.Add(1)
	}
	return err
}

// finishPut calls p.done, unless p has a result.
func (w *writer) finishPut(p *put, err error) {
	var lease source.Claim
	w.mu.Lock()
	if p.links.next == nil {
		w.mu.Unlock()
		return
	}
	w.pending.remove(p, getPutLinks)
	w.putBytes[p.class] -= p.weight
	if p.sorter != nil && p.sorter.endPut() || len(w.queued[p.class]) > 0 {
		w.wakeWriter.notify()
	}
	switch {
	case err != nil || !p.isLease:
	case w.openCtx.Err() != nil:
		err = errClosed
	default:
		queue := record.TopicPartition{Topic: p.topic.name, Partition: p.partition}
		lease = &claim{w.environment, []*hold{w.index.addLease(queue, newEntryID(p.entry), p.sentAt)}}
	}
	w.callbacks.Add(1)
	w.mu.Unlock()
	defer w.callbacks.Done()
	p.done(lease, err)
}

// failPending gives every put a result, and waits for the callbacks. runWriteLoop has returned.
func (w *writer) failPending() {
	for {
		w.mu.Lock()
		p := w.pending.head
		w.mu.Unlock()
		if p == nil {
			w.callbacks.Wait()
			return
		}
		w.finishPut(p, fmt.Errorf("%w: %w", errClosed, record.ErrOutcomeUnknown))
	}
}

// writeAttempt is the part of a [source.WriteObserver] that all writes share. It is
// immutable once the publisher has it.
type writeAttempt struct {
	writer      *writer
	topic       *queueTopic
	cancelCount int64
	startedAt   time.Time
}

// IsCancelled implements [source.WriteObserver].
func (a *writeAttempt) IsCancelled() bool {
	return a.topic.cancelCount.Load() != a.cancelCount || a.writer.openCtx.Err() != nil
}

// ObserveRetry implements [source.WriteObserver]. A write that may yet succeed
// continues: if it were cancelled, its record could be both in the queue and outside it.
func (a *writeAttempt) ObserveRetry(_ string, err error) {
	isPermanent := kafka.IsAny(kafka.ClassifyError(err), record.ErrAuthorization, source.ErrTopicMissing)
	if !a.IsCancelled() && (isPermanent || time.Since(a.startedAt) >= failureReportDelay) {
		_ = a.writer.failTopic(a.topic, fmt.Errorf("writing: %w", err), isPermanent) // Complete passes it on
	}
}

// Complete implements [source.WriteObserver].
func (p *put) Complete(err error) {
	switch {
	case err == nil, errors.Is(err, record.ErrTooLarge):
	case p.writer.openCtx.Err() != nil:
		err = fmt.Errorf("%w: %w", errClosed, err)
	default:
		err = p.writer.failTopic(p.topic, fmt.Errorf("writing: %w", err), false)
	}
	p.writer.finishPut(p, err)
}

// controlAttempt is the observer of a control write.
type controlAttempt struct {
	writeAttempt
	write controlWrite
}

// IsCancelled implements [source.WriteObserver]. The index repeats a write without a hold by itself.
func (c *controlAttempt) IsCancelled() bool {
	return c.writeAttempt.IsCancelled() || c.write.hold == nil && time.Since(c.startedAt) >= garbageRetryInterval
}

// Complete implements [source.WriteObserver].
func (c *controlAttempt) Complete(err error) {
	if c.write.hold == nil {
		return
	}
	if err != nil && !c.IsCancelled() {
		_ = c.writer.failTopic(c.topic, fmt.Errorf("writing: %w", err), false) // the write is repeated
	}
	c.writer.updateIndex(func(now time.Time) { c.writer.index.endWrite(c.write, err, now) })
}

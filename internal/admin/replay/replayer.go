package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
)

// maxRejected bounds the rejected offsets that one run adds to the journal entry.
const maxRejected = 1000

const progressInterval = 1000

// replayer is the state of one call of Run, whose goroutine owns it.
type replayer struct {
	config   Config
	client   *kgo.Client // for reads
	resolver *targetResolver
	writer   *messageWriter
	journal  *journal
	throttle kafka.ThrottleDeadline // of the clients of writer and journal
	lock     *replayLock            // nil in a dry run

	history   *history
	pass      *pass // this replay's entry in history
	batch     *batcher
	resumedAt map[int32]int64 // pass.Next at the start of this run
	targets   map[route]target
	progress  Progress
	report    Report
}

// replayUnderLock holds the lock during replayAll, unless this is a dry run.
func (r *replayer) replayUnderLock(ctx context.Context) (err error) {
	if r.config.DryRun {
		return r.replayAll(ctx)
	}
	// The journal is not created for a dead-letter topic that does not exist.
	if _, err := scan.FetchTopicMetadata(ctx, r.client, r.config.Topic); err != nil {
		return err
	}
	if err := r.journal.ensureTopic(ctx); err != nil {
		return err
	}
	r.lock, err = acquireLock(ctx, r.journal, r.config.LockTimeout, r.config.OnWait)
	if err != nil {
		return err
	}
	defer func() {
		if r.lock.releaseLease() && err != nil {
			err = ErrSuperseded // a suspended process first sees its requests time out
		}
	}()
	return r.replayAll(ctx)
}

func (r *replayer) replayAll(ctx context.Context) error {
	ranges, err := r.beginPass(ctx)
	if err != nil {
		return err
	}
	for deadLetter, err := range r.readDeadLetters(ctx, ranges) {
		err = cmp.Or(err, ctx.Err())
		if err == nil && r.pass.Filter.Match(deadLetter) {
			err = r.enqueueDeadLetter(ctx, deadLetter)
		}
		if err != nil {
			return err
		}
	}
	if err := r.flushBatch(ctx); err != nil {
		return err
	}
	r.history.finishPass(r.pass)
	r.progress.ReadCount = r.progress.TotalCount
	r.reportProgress()
	return r.saveHistory(ctx)
}

// readDeadLetters yields the selection, or else the dead letters in ranges, and reports the progress.
func (r *replayer) readDeadLetters(ctx context.Context, ranges map[int32]scan.OffsetRange) iter.Seq2[*dlt.Record, error] {
	// A resumed pass also reads from the log start, where a split dead letter may have parts.
	deadLetters := dlt.ReadRanges(ctx, r.client, r.config.Topic, ranges)
	precedingCounts := map[int32]int64{} // the offsets to read in the lower partitions
	for _, partition := range slices.Sorted(maps.Keys(ranges)) {
		precedingCounts[partition] = r.progress.TotalCount
		r.progress.TotalCount += max(ranges[partition].End-ranges[partition].Start, 0)
	}
	if r.pass.isSelection {
		deadLetters = dlt.ReadSelection(ctx, r.client, r.config.Topic, r.config.Selection)
		r.progress.TotalCount = int64(r.config.Selection.Count())
	}
	return func(yield func(*dlt.Record, error) bool) {
		var deadLetterCount int64
		for deadLetter, err := range deadLetters {
			if deadLetterCount%progressInterval == 0 {
				r.reportProgress()
			}
			if !yield(deadLetter, err) || err != nil {
				return
			}
			deadLetterCount++
			readCount := deadLetterCount
			if partition := deadLetter.Partition; !r.pass.isSelection {
				readCount = precedingCounts[partition] + deadLetter.Offset + 1 - ranges[partition].Start
			}
			r.progress.ReadCount = max(r.progress.ReadCount, readCount)
		}
	}
}

func (r *replayer) reportProgress() {
	r.progress.ReplayedCount = r.report.Replayed
	r.config.OnProgress(r.progress)
}

// beginPass stores the pass's end offsets before any record is written, and returns the ranges to read.
func (r *replayer) beginPass(ctx context.Context) (map[int32]scan.OffsetRange, error) {
	state, err := r.journal.readToEnd(ctx) // first, so that no stored pass ends beyond ranges
	if err != nil {
		return nil, err
	}
	ranges, err := scan.ListOffsetRanges(ctx, r.client, r.config.Topic, scan.Position{})
	if err != nil {
		return nil, err
	}
	metadata, err := scan.FetchTopicMetadata(ctx, r.client, r.config.Topic)
	if err != nil {
		return nil, err
	}
	var ok bool
	r.history, ok = parseHistory(state.entry, metadata.TopicID, ranges)
	if !ok {
		return nil, r.journal.wrapError(fmt.Errorf("the entry for %q is not in format %d or %d: use a newer hark, or another journal", r.config.Topic, baseFormat, extendedFormat))
	}
	r.pass, r.report.Resumed = r.history.beginPass(r.config, ranges)
	if r.report.Resumed {
		r.config.OnResume()
	}
	r.report.End, r.resumedAt = maps.Clone(r.pass.End), maps.Clone(r.pass.Next)
	for partition, offsets := range ranges {
		offsets.End = min(offsets.End, r.pass.End[partition])
		ranges[partition] = offsets
	}
	return ranges, r.saveHistory(ctx)
}

// enqueueDeadLetter adds deadLetter to the batch, unless it is defective, refused or was replayed before.
func (r *replayer) enqueueDeadLetter(ctx context.Context, deadLetter *dlt.Record) error {
	if deadLetter.Origin.Topic == r.config.Topic && deadLetter.Defect == "" {
		deadLetter.Defect = "its origin is the dead-letter topic itself"
	}
	switch {
	case deadLetter.Defect != "":
		r.report.Defective++
		if deadLetter.Incomplete {
			r.report.Incomplete++
		}
		r.config.OnSkip(deadLetter, deadLetter.Defect)
		return nil
	case r.history.skipIfReplayed(r.pass, deadLetter):
		r.report.ReplayedEarlier++
		return nil
	}
	to, err := r.findTarget(ctx, getRoute(deadLetter))
	if err != nil {
		return err
	}
	if to.refusal != nil {
		to.refusal.Count++
		return nil
	}
	if !r.batch.hasCapacityFor(deadLetter) {
		if err := r.flushBatch(ctx); err != nil {
			return err
		}
	}
	r.batch.addRecord(deadLetter, to)
	return nil
}

// findTarget resolves the target of a route at its first use, and adds it to the report.
func (r *replayer) findTarget(ctx context.Context, from route) (to target, err error) {
	if known, ok := r.targets[from]; ok {
		return known, nil
	}
	if r.pass.isExcluded(from) {
		to.refusal = &Refusal{Group: from.Group, Topic: from.Topic, Reason: "they were refused before this replay was interrupted"}
	} else if to, err = r.resolver.resolveTarget(ctx, from); err != nil {
		return to, err
	}
	r.targets[from] = to
	switch {
	case to.refusal != nil:
		r.pass.excludeRoute(from, r.resumedAt)
		r.report.Refusals = append(r.report.Refusals, to.refusal)
	case to.destination != nil && !slices.Contains(r.report.Destinations, to.destination):
		r.report.Destinations = append(r.report.Destinations, to.destination)
		r.config.OnDestination(*to.destination)
	}
	return to, nil
}

// flushBatch writes the batch, and then stores the pass's progress.
func (r *replayer) flushBatch(ctx context.Context) error {
	entries, startTime := r.batch.takeEntries(), time.Now()
	if len(entries) == 0 {
		return nil
	}
	defer func() { r.batch.adjustLimit(r.throttle.ThrottledUntil().After(startTime)) }()
	failed, err := r.writeEntries(ctx, entries)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.isDuplicate {
			r.report.Duplicates++
		} else if err := r.settleEntry(ctx, entry, failed[entry.deadLetter]); errors.Is(err, ErrSuperseded) {
			return err
		} else if err != nil {
			return errors.Join(fmt.Errorf("replaying %v: %w", entry.deadLetter, err), r.saveHistory(ctx))
		}
		r.history.recordResult(r.pass, entry.deadLetter, entry.result.isRejected)
	}
	r.reportProgress()
	return r.saveHistory(ctx)
}

// writeEntries writes the entries that are not duplicates and whose topic exists,
// and returns the messages of those that failed.
func (r *replayer) writeEntries(ctx context.Context, entries []batchEntry) (map[*dlt.Record]*record.Message, error) {
	if r.config.DryRun {
		return nil, nil
	}
	if err := r.lock.confirmLease(context.WithoutCancel(ctx)); err != nil {
		return nil, err
	}
	var deadLetters []*dlt.Record
	var messages []record.Message
	for _, entry := range entries {
		if !entry.isDuplicate && entry.target.err == nil {
			deadLetters = append(deadLetters, entry.deadLetter)
			messages = append(messages, buildMessage(entry.deadLetter, entry.target.destination, time.Now()))
		}
	}
	failed := map[*dlt.Record]*record.Message{}
	// The write continues when ctx ends, so that a resumed replay repeats nothing.
	for i, err := range r.writer.writeBatch(r.lock.ctx, messages) {
		if err != nil {
			failed[deadLetters[i]] = &messages[i]
		}
	}
	return failed, nil
}

// settleEntry retries failedMessage, unless it is nil, sets the result of entry and counts
// it. An error ends the replay.
func (r *replayer) settleEntry(ctx context.Context, entry batchEntry, failedMessage *record.Message) error {
	err := entry.target.err
	if failedMessage != nil {
		err = r.lock.confirmLease(ctx)
		if err == nil {
			err = r.writer.writeSingle(ctx, *failedMessage)
		}
	}
	entry.result.isRejected = errors.Is(err, scan.ErrNoTopic) || producer.IsRecordRejected(err)
	switch {
	case err == nil:
		entry.target.destination.Replayed++
		r.report.Replayed++
	case entry.result.isRejected && r.report.Rejected < maxRejected:
		r.report.Rejected++
		r.config.OnSkip(entry.deadLetter, err.Error())
	default:
		return err
	}
	return nil
}

func (r *replayer) saveHistory(ctx context.Context) error {
	if r.config.DryRun {
		return nil
	}
	r.history.Format = r.history.computeFormat()
	return r.lock.saveHistory(context.WithoutCancel(ctx), r.history)
}

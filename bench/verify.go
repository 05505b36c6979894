package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// verifyRun returns an error unless every record of the stopped job j was handled with the expected
// value, has its output, and was settled on the broker. repeats is the number of duplicate handler
// calls or of duplicate outputs, whichever is larger.
func verifyRun(ctx context.Context, c *cluster, t *topic, p peer, j job, workers []reply) (repeats int64, err error) {
	if err := verifyAllHandled(j, workers); err != nil {
		return 0, err
	}
	if err := verifyChecksum(t, j, workers); err != nil {
		return 0, err
	}
	repeats = -j.recordCount()
	var deadLetters int64
	for _, w := range workers {
		repeats += w.Handled + w.Repeats
		deadLetters += w.DeadLetters
	}
	if deadLetters > 0 {
		if written, err := c.countNewDeadLetters(ctx, j.Topic); err != nil || written < deadLetters {
			return 0, errors.Join(err, fmt.Errorf("%d dead letters for %d failed records", written, deadLetters))
		}
	}
	if j.writesInvoices() {
		duplicates, err := verifyOutput(ctx, c, t, j)
		repeats = max(repeats, duplicates)
		if err != nil || j.Kind == producerOnly {
			return repeats, err
		}
	}
	if j.isGenerated() {
		if j.To, err = c.fetchEndOffsets(ctx, j.Topic); err != nil {
			return 0, err
		}
	}
	countUnsettled := p.countUnsettled
	if countUnsettled == nil {
		countUnsettled = fetchGroupLag
	}
	for end := time.Now().Add(stallTimeout / 4); ; {
		n, err := countUnsettled(ctx, c, j)
		if err != nil || n == 0 {
			return repeats, err
		}
		if time.Now().After(end) || sleepContext(ctx, 50*ms) != nil {
			return 0, fmt.Errorf("the broker has no acknowledgment or commit for %d records", n)
		}
	}
}

func verifyAllHandled(j job, workers []reply) error {
	var missed int
	var first string
	for p, from := range j.From {
		for i := range j.To[p] - from {
			if !slices.ContainsFunc(workers, func(w reply) bool { return w.Bitsets[p][i/8]&(1<<(i%8)) != 0 }) {
				if missed++; missed == 1 {
					first = fmt.Sprintf("partition %d, offset %d", p, from+i)
				}
			}
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d records were never handled, the first at %s", missed, first)
	}
	return nil
}

// verifyChecksum compares what the handlers decoded with what was generated. It requires that one
// worker has handled the job.
func verifyChecksum(t *topic, j job, workers []reply) error {
	if t.spec.Format == "" || j.Kind == producerOnly {
		return nil
	}
	digests := t.orderDigests
	if j.isGenerated() {
		digests = t.invoiceDigests
	}
	var expected uint64
	for p, from := range j.From {
		for offset := from; offset < j.To[p]; offset++ {
			expected += computeChecksum(int32(p), offset, digests[t.spec.selectOrder(int32(p), offset)])
		}
	}
	if actual := uint64(workers[0].Checksum); actual != expected {
		return fmt.Errorf("the checksum of the decoded values is %x, expected %x", actual, expected)
	}
	return nil
}

func fetchGroupLag(ctx context.Context, c *cluster, j job) (lag int64, err error) {
	if j.Kind != shareGroup {
		committed, err := c.admin.FetchOffsets(ctx, j.Group)
		for p, end := range j.To {
			lag += max(end-committed[j.Topic][int32(p)].At, 0)
		}
		return lag, errors.Join(err, committed.Error())
	}
	groups, err := c.admin.DescribeShareGroupOffsets(ctx, j.Group)
	for p, end := range j.To {
		state, known := groups[j.Group].Offsets[j.Topic][int32(p)]
		if err = errors.Join(err, state.Err); known && state.Lag >= 0 {
			lag += state.Lag
		} else {
			lag += end - max(state.StartOffset, 0)
		}
	}
	return lag, errors.Join(err, groups[j.Group].Err)
}

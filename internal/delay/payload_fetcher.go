package delay

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/retry"
)

// payloadFetcher reads from one broker the payloads that the index requests.
type payloadFetcher struct{ fetcher }

// fetchPayloads sends one fetch, and applies its response.
func (f *payloadFetcher) fetchPayloads(ctx context.Context) (isIdle bool, err error) {
	f.mu.Lock()
	reads := f.index.beginReads(f.isLeaderOf)
	targets := make([]*fetchTarget, len(reads))
	for i, read := range reads {
		targets[i] = f.newTarget(read.partition, read.nodes[0].offset, read.maxBytes)
	}
	f.mu.Unlock()
	if len(reads) == 0 {
		return true, nil
	}

	fetchErr, hasProgressed := f.sendFetch(ctx, targets, 0), false
	for i, read := range reads {
		var values [][]byte
		readErr := fetchErr
		if fetchErr == nil && targets[i].response != nil {
			values, readErr = f.extractValues(ctx, targets[i], read.nodes)
		}
		f.updateIndex(func(now time.Time) { f.index.endRead(read, values, now) })
		hasProgressed, err = hasProgressed || len(values) > 0, cmp.Or(err, readErr)
	}
	if !hasProgressed && err == nil { // a quota, or a new leader whose high watermark is behind
		retry.Sleep(ctx, retry.Backoff(1))
	}
	return false, err
}

// extractValues returns a value for each of the first nodes that t's response covers: a
// copy, or nil if the log no longer has it. It decodes no batch that has none of them.
func (f *payloadFetcher) extractValues(ctx context.Context, t *fetchTarget, nodes []*node) (values [][]byte, err error) {
	if err := f.checkResponse(ctx, t); err != nil {
		return nil, err
	}
	for raw := range recordbatch.Batches(t.response.RecordBatches) {
		remaining := nodes[len(values):]
		if len(remaining) == 0 {
			break
		}
		batch, err := recordbatch.ParseBatch(raw)
		if err != nil {
			return values, fmt.Errorf("%s@%d: %w", t.partition.name, remaining[0].offset, err)
		}
		count, _ := slices.BinarySearchFunc(remaining, batch.LastOffset+1, func(n *node, offset int64) int { return cmp.Compare(n.offset, offset) })
		if count == 0 {
			continue
		}
		records, err := f.readBatch(&batch, remaining[0].offset, remaining[count-1].offset)
		if err != nil {
			return values, fmt.Errorf("%s: %w", t.partition.name, err)
		}
		for _, n := range remaining[:count] {
			for len(records) > 0 && records[0].Offset < n.offset {
				records = records[1:]
			}
			var value []byte
			if len(records) > 0 && records[0].Offset == n.offset {
				if m := parseMessage(&records[0]); m.err == nil && m.key == (messageKey{n.id, entryKey}) {
					value = bytes.Clone(m.value)
				}
			}
			values = append(values, value)
		}
	}
	return values, nil
}

package replay

import (
	"crypto/sha256"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/kafka/producer"
)

const (
	// The journal is written after each batch, so a kill repeats at most maxBatchRecords.
	maxBatchRecords = 500

	// The size limit grows from initialBatchBytes while no broker throttles. A batch
	// far beyond a quota would delay the lock's heartbeats past its timeout.
	minBatchBytes     = 8 << 10
	initialBatchBytes = 64 << 10
)

// batcher collects dead letters for one write, and detects those that hold the same
// original record for one destination: each group in which a record fails writes
// one, and a single write to its topic reaches all groups.
// It does no I/O, and the replayer owns it.
type batcher struct {
	entries   []batchEntry
	byteCount int
	maxBytes  int

	results map[[sha256.Size]byte]*writeResult // of the whole run, by hashOriginal
}

// batchEntry is a dead letter in a batch. A duplicate is not written, and shares
// the result of the first dead letter with its original record.
type batchEntry struct {
	deadLetter  *dlt.Record
	target      target
	result      *writeResult
	isDuplicate bool
}

type writeResult struct{ isRejected bool }

func newBatcher() *batcher {
	return &batcher{maxBytes: initialBatchBytes, results: map[[sha256.Size]byte]*writeResult{}}
}

// hasCapacityFor reports whether the batch stays within its limits with r.
func (b *batcher) hasCapacityFor(r *dlt.Record) bool {
	return len(b.entries) < maxBatchRecords && b.byteCount+r.Content.Size() <= b.maxBytes
}

func (b *batcher) addRecord(r *dlt.Record, to target) {
	entry := batchEntry{deadLetter: r, target: to, result: new(writeResult)}
	if hasCoordinates(r) {
		var queue string
		if to.destination != nil {
			queue = to.destination.Queue
		}
		hash := hashOriginal(r, queue)
		if first, ok := b.results[hash]; ok {
			entry.result, entry.isDuplicate = first, true
		}
		b.results[hash] = entry.result
	}
	b.entries = append(b.entries, entry)
	b.byteCount += r.Content.Size()
}

// takeEntries returns the batch, and starts an empty one.
func (b *batcher) takeEntries() []batchEntry {
	entries := b.entries
	b.entries, b.byteCount = nil, 0
	return entries
}

// adjustLimit halves the size limit after a throttled write, and otherwise doubles it.
func (b *batcher) adjustLimit(wasThrottled bool) {
	if wasThrottled {
		b.maxBytes = max(b.maxBytes/2, minBatchBytes)
	} else {
		b.maxBytes = min(b.maxBytes*2, producer.MaxOrderedBytes)
	}
}

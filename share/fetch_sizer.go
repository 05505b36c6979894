package share

import (
	"math"
	"time"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
)

// Requests of a session are sequential, so an outcome waits for the fetch in
// flight. That fetch waits less the more recently the session was busy.
const (
	minFetchWait = 5 * time.Millisecond
	maxFetchWait = 500 * time.Millisecond

	// maxIdleFetchWait is for a session with no acquisitions. It bounds a stop,
	// which waits for the fetch in flight.
	maxIdleFetchWait = 2 * time.Second
)

// The broker sends a whole producer batch however few of its records it acquires. A
// fetch from batches above largeBatchBytes therefore exceeds a small demand, by up
// to maxSurplusTime of work.
const (
	largeBatchBytes = 64 << 10
	maxSurplusTime  = 5 * time.Second
)

// maxAbortedFetchRecords bounds the growth of fetches over aborted records, since the
// last of them acquires up to that many committed ones.
const maxAbortedFetchRecords = 256

// settlementRate measures how fast a member settles records. It starts at zero, so
// a member takes no surplus before its handlers have shown their speed.
type settlementRate struct {
	count     float64 // decayed exponentially, so that it equals the rate × rateTimeConstant
	decayedAt time.Time
}

const rateTimeConstant = time.Second

// estimateCount returns how many records are settled in duration at the recent rate.
func (r *settlementRate) estimateCount(now time.Time, duration time.Duration) int {
	if age := now.Sub(r.decayedAt); age > 0 {
		r.count *= math.Exp(-float64(age) / float64(rateTimeConstant))
		r.decayedAt = now
	}
	return int(r.count * float64(duration) / float64(rateTimeConstant))
}

// fetchSizer sizes the fetches of one session from its previous responses. It does no I/O.
type fetchSizer struct {
	isProductive bool // the last fetch returned records
	recordBytes  int  // the average size of a decoded record
	wireBytes    int  // the average size of a record in its batch
	batchBytes   int  // of the largest batch
	batchRecords int
	ceiling      recordbatch.FetchLimit

	// The offsets that recently went to this member and to others, both decayed.
	ownOffsets, skippedOffsets float64

	// abortedCount estimates the aborted records that consecutive fetches have passed.
	// The broker counts them against a fetch's limit, and responds at once with none.
	abortedCount int
}

// fetchSize is the limits of one fetch.
type fetchSize struct {
	records int
	bytes   int
	isExact bool // the broker must not round up to whole batches
}

func (s *fetchSizer) recordResponse(partitions []fetchedPartition, decodedBytes int) {
	var recordCount, wireBytes, wireRecords, batchBytes, batchRecords int
	for i := range partitions {
		p := &partitions[i]
		recordCount += len(p.records)
		wireBytes, wireRecords = wireBytes+p.wireBytes, wireRecords+p.wireRecords
		batchBytes, batchRecords = max(batchBytes, p.batchBytes), max(batchRecords, p.batchRecords)
	}
	s.isProductive = recordCount > 0
	if s.isProductive {
		s.recordBytes, s.wireBytes = decodedBytes/recordCount, wireBytes/max(wireRecords, 1)
		s.batchBytes, s.batchRecords = batchBytes, batchRecords
	}
}

// recordEarlyEmpty notes whether a fetch of size returned nothing, and no error, before its maximum wait.
func (s *fetchSizer) recordEarlyEmpty(size fetchSize, isEarlyEmpty bool) {
	if isEarlyEmpty {
		s.abortedCount = min(s.abortedCount+size.records, 4*maxAbortedFetchRecords)
	} else {
		s.abortedCount = 0
	}
}

// recordAcquired notes the ranges of one partition, and returns the new value of its nextOffset.
func (s *fetchSizer) recordAcquired(acquired []acquiredRange, nextOffset int64) int64 {
	const decay = 0.75
	s.ownOffsets, s.skippedOffsets = decay*s.ownOffsets, decay*s.skippedOffsets
	for _, r := range acquired {
		s.ownOffsets += float64(r.LastOffset - r.FirstOffset + 1)
		if nextOffset > 0 {
			s.skippedOffsets += float64(max(r.FirstOffset-nextOffset, 0))
		}
		nextOffset = max(nextOffset, r.LastOffset+1)
	}
	return nextOffset
}

// computeMinRecords returns the size below which a fetch rereads too much: half a batch.
// It is less where other members would advance by over a quarter of the window meanwhile.
func (s *fetchSizer) computeMinRecords(window int64) int {
	if s.batchBytes <= largeBatchBytes {
		return 0
	}
	fairRecords := float64(window/4) * s.ownOffsets / max(s.skippedOffsets, 1)
	return int(min(float64((s.batchRecords+1)/2), fairRecords))
}

// computeSize sizes a fetch from partitionCount partitions, of each of which the
// broker acquires about in.window records at most.
func (s *fetchSizer) computeSize(in planInput, partitionCount int) fetchSize {
	limitByBytes := func(records int) int {
		if s.recordBytes == 0 {
			return records
		}
		return max(min(records, in.bytes/s.recordBytes), 1)
	}
	size := fetchSize{records: limitByBytes(in.records)}
	// Whole batches are far cheaper for the broker, and fair while they are
	// not much larger than the demand.
	size.isExact = s.batchRecords == 0 || size.records < max(s.batchRecords/2, 256)
	minRecords := max(min(s.computeMinRecords(in.window), in.surplusRecords), min(s.abortedCount/4, maxAbortedFetchRecords, in.capacity))
	size.records = max(size.records, limitByBytes(minRecords))

	// The broker splits the byte limit evenly among the partitions and iterates over
	// every batch within it, so a limit far above the need is expensive. It also sends
	// a partial batch that follows a single whole one, and exceeds the limit for the first.
	partitionBytes := min(size.records, int(in.window))*s.wireBytes*5/4 + max(s.batchBytes, 16<<10)
	if size.isExact && s.batchBytes > largeBatchBytes && size.records <= s.batchRecords {
		partitionBytes = s.batchBytes
	}
	size.bytes = min(partitionBytes*partitionCount, in.bytes, s.ceiling.Bytes())
	return size
}

// computeFetchWait returns the maximum wait of a fetch while outcomes are expected.
func computeFetchWait(idleTime, lockDuration time.Duration) time.Duration {
	return min(max(idleTime/16, minFetchWait), maxFetchWait/2, lockDuration/8)
}

package consumer

import "github.com/hark-go/hark/internal/kafka/recordbatch"

// batchEstimate predicts the next record batches of a partition from the previous
// ones. Sizes are in fetched bytes, unless a name says memory.
type batchEstimate struct {
	nextBytes       int     // the batch at the fetch position, if a response truncated it, or zero
	largestBytes    int     // a maximum that decays with each response; zero before the first
	recordBytes     int     // the mean
	expansion       float64 // bytes of memory per byte fetched, once decoded
	hasSingleRecord bool    // each batch had one record
}

// initialBatchEstimate applies until a broker has returned a batch.
var initialBatchEstimate = batchEstimate{largestBytes: 16 << 10, recordBytes: 1 << 10, expansion: 2}

// observeBatches takes the sizes of a response that has a complete batch. Decoding
// its first consumedBytes, if any, has allocated decodedBytes.
func (e *batchEstimate) observeBatches(sizes recordbatch.Sizes, consumedBytes, decodedBytes int) {
	e.nextBytes = sizes.TruncatedBytes
	e.largestBytes = max(sizes.LargestBytes, sizes.TruncatedBytes, e.largestBytes-e.largestBytes/4)
	e.recordBytes = sizes.CompleteBytes/sizes.RecordCount + 1
	e.hasSingleRecord = sizes.RecordCount == sizes.BatchCount
	if consumedBytes > 0 {
		e.expansion = 1 + float64(decodedBytes)/float64(consumedBytes)
	}
}

// computeRequestBytes returns a partition limit of about maxBytes, and at least one
// batch. A broker cuts its response at the limit, and the truncated batch is fetched
// again, so the limit falls just after the expected end of a batch. That far, the
// response also shows the size of the next one.
func (e *batchEstimate) computeRequestBytes(maxBytes int) int {
	const lengthFieldEnd = 12
	firstBytes := e.nextBytes
	if firstBytes == 0 {
		firstBytes = e.largestBytes
	}
	laterCount := max(maxBytes-firstBytes, 0) / e.largestBytes
	return firstBytes + laterCount*e.largestBytes + e.largestBytes/32 + lengthFieldEnd
}

// computeRecordMemory returns the mean memory of a decoded record, or zero before the first response.
func (e *batchEstimate) computeRecordMemory() int { return e.toMemoryBytes(e.recordBytes) }

func (e *batchEstimate) toMemoryBytes(fetchedBytes int) int {
	return int(float64(fetchedBytes) * e.expansion)
}

func (e *batchEstimate) toFetchedBytes(memoryBytes int) int {
	return int(float64(memoryBytes) / e.expansion)
}

package share

import "sync/atomic"

// bufferBudget limits the bytes of the responses that records point into. One slow
// record keeps its whole response in memory, so records are copied out of any
// response that does not fit. It is safe for concurrent use.
type bufferBudget struct {
	maxBytes  int64
	usedBytes atomic.Int64
}

// responseBuffer is the memory of one response, which counts against budget while it
// has references. It is safe for concurrent use, and a nil one counts nothing.
type responseBuffer struct {
	budget         *bufferBudget
	bytes          int64
	referenceCount atomic.Int64
}

// reserveBuffer returns a buffer with referenceCount references, or nil if bytes do not fit.
func (b *bufferBudget) reserveBuffer(bytes, referenceCount int) *responseBuffer {
	buffer := &responseBuffer{budget: b, bytes: int64(bytes)}
	if b.usedBytes.Add(buffer.bytes) > b.maxBytes {
		b.usedBytes.Add(-buffer.bytes)
		return nil
	}
	buffer.referenceCount.Store(int64(referenceCount))
	return buffer
}

// addReference requires that b has a reference.
func (b *responseBuffer) addReference() {
	if b != nil {
		b.referenceCount.Add(1)
	}
}

func (b *responseBuffer) removeReference() {
	if b != nil && b.referenceCount.Add(-1) == 0 {
		b.budget.usedBytes.Add(-b.bytes)
	}
}

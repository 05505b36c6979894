package delay

import (
	"slices"
	"time"
)

// A record batch is the unit of a fetch, and the owner fetches an entry's batch shortly before
// the entry is due. So the entries of a batch are due within maxBatchSpan, and are read together,
// or else they have at most maxScatteredBytes, which then bounds the bytes read for each.
const maxBatchSpan, maxScatteredBytes = time.Second, 16 << 10

// entryOverhead is about what the key and the state add to a record's payload, in bytes.
const entryOverhead = 128

// putSorter groups the puts of one queue partition into record batches by due time. The publisher
// would merge whatever waits in it, so it gets one batch at a time. It does no I/O.
type putSorter struct {
	sorted        []*put // by due time
	arrived       []*put // they wait until sorted is empty, so that none starves
	inFlightCount int
}

func (s *putSorter) addPut(p *put) { s.arrived = append(s.arrived, p) }

func (s *putSorter) isIdle() bool { return s.inFlightCount+len(s.sorted)+len(s.arrived) == 0 }

// appendBatch appends the next batch to puts, unless one is in flight. Cancelled puts
// are not written, and so join any batch.
func (s *putSorter) appendBatch(puts []*put) []*put {
	if s.inFlightCount > 0 {
		return puts
	}
	if len(s.sorted) == 0 {
		s.sorted, s.arrived = s.arrived, nil
		slices.SortStableFunc(s.sorted, func(a, b *put) int { return a.entry.Due.Compare(b.entry.Due) })
	}
	byteCount := 0
	for _, p := range s.sorted {
		byteCount += p.weight - putOverhead + entryOverhead
		if byteCount > maxScatteredBytes && p.entry.Due.Sub(s.sorted[0].entry.Due) > maxBatchSpan && !p.IsCancelled() {
			break
		}
		s.inFlightCount++
	}
	puts = append(puts, s.sorted[:s.inFlightCount]...)
	clear(s.sorted[:s.inFlightCount])
	s.sorted = s.sorted[s.inFlightCount:]
	return puts
}

// endPut takes the result of a put, and reports whether that ends its batch.
func (s *putSorter) endPut() (isBatchEnded bool) {
	s.inFlightCount--
	return s.inFlightCount == 0
}

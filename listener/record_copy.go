package listener

import (
	"reflect"
	"sync"

	"github.com/hark-go/hark/internal/record"
)

// maxSlabPayloadBytes limits the keys, values and headers of the records in one slab, which keeps
// them in memory after their handlers have returned.
const maxSlabPayloadBytes = 64 << 10

// newRecordAllocator returns a function that allocates the record for a Raw, many at a
// time. Handlers may keep records, so they are never reused.
func newRecordAllocator[T any]() func(*Raw) *Record[T] {
	perSlab := max(1, (8<<10)/int(reflect.TypeFor[Record[T]]().Size()))
	type slab struct {
		records []Record[T]
		used    int
	}
	slabs := sync.Pool{New: func() any { return new(slab) }}
	return func(raw *Raw) *Record[T] {
		if record.PayloadSize(raw)*perSlab > maxSlabPayloadBytes {
			return new(Record[T])
		}
		s := slabs.Get().(*slab)
		if s.used == len(s.records) {
			s.records, s.used = make([]Record[T], perSlab), 0
		}
		r := &s.records[s.used]
		s.used++
		slabs.Put(s)
		return r
	}
}

// copyEnvelope copies everything but the value.
func copyEnvelope[To, From any](to *Record[To], from *Record[From]) {
	to.Topic, to.Partition, to.Offset = from.Topic, from.Partition, from.Offset
	to.Key, to.Headers = from.Key, from.Headers
	to.Timestamp, to.LogAppendTime = from.Timestamp, from.LogAppendTime
	to.Tombstone, to.DeliveryCount, to.Attempt = from.Tombstone, from.DeliveryCount, from.Attempt
}

// cloneKeyAndHeaders replaces those of r with copies, so that a handler that keeps r,
// or a pointer to its value, does not retain a whole fetch.
func cloneKeyAndHeaders[T any](r *Record[T]) {
	size := len(r.Key)
	for i := range r.Headers {
		size += len(r.Headers[i].Value)
	}
	buffer := make(record.CloneBuffer, 0, size)
	r.Key, r.Headers = buffer.CloneBytes(r.Key), buffer.CloneHeaders(r.Headers)
}

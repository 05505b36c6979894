package delay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"
	"unique"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// formatVersion is the first byte of a value. docs/delay-queue-format.md specifies the format.
const formatVersion = 1

// keyType is the first byte of a key.
type keyType uint8

const (
	probeKey    keyType = iota // of a tombstone that samples the broker's clock
	entryKey                   // of a record and its state
	overrideKey                // of a due time that replaces the entry's
)

// The layout of a key. Its origin is everything from offsetIndex on.
const generationIndex, offsetIndex, partitionIndex, topicIDIndex, topicIndex = 1, 9, 17, 21, 37

// clockType says how a due time is compared with the present. The numbers are stored.
type clockType uint8

const (
	relativeClock clockType = iota // a delay from the broker's append time
	absoluteClock                  // a point in time
	leaseClock                     // a delay that a member extends while it runs the record
	clockTypeCount
)

// The flags of an entry's record.
const tombstoneFlag, logAppendTimeFlag = 1, 2

// maxMillis bounds a stored time, so that sums of times cannot overflow.
const maxMillis = 1 << 56

var (
	errUnknownKey     = errors.New("its key has an unknown format")
	errMalformedValue = errors.New("its value is truncated or malformed")
)

// origin identifies a source record.
type origin struct {
	partition unique.Handle[string] // the key from partitionIndex on
	offset    int64
}

// entryID identifies an entry.
type entryID struct {
	origin
	generation uint64
}

// messageKey is a decoded key.
type messageKey struct {
	entryID
	keyType keyType
}

func newEntryID(entry *source.DelayEntry) entryID {
	var buffer [128]byte
	partition := binary.BigEndian.AppendUint32(buffer[:0], uint32(entry.Record.Partition))
	partition = append(append(partition, entry.TopicID[:]...), entry.Record.Topic...)
	return entryID{origin{unique.Make(string(partition)), entry.Record.Offset}, entry.Generation}
}

// setCoordinates sets the fields of entry that newEntryID reads.
func (id entryID) setCoordinates(entry *source.DelayEntry) {
	partition, r := id.partition.Value(), &entry.Record
	r.Topic, r.Partition, r.Offset = partition[topicIndex-partitionIndex:], int32(binary.BigEndian.Uint32([]byte(partition[:4]))), id.offset
	copy(entry.TopicID[:], partition[topicIDIndex-partitionIndex:])
	entry.Generation = id.generation
}

func (k messageKey) encode() []byte {
	if k.keyType == probeKey {
		return []byte{byte(probeKey)}
	}
	partition := k.partition.Value()
	key := append(make([]byte, 0, partitionIndex+len(partition)), byte(k.keyType))
	key = binary.BigEndian.AppendUint64(key, k.generation)
	key = binary.BigEndian.AppendUint64(key, uint64(k.offset))
	return append(key, partition...)
}

// decodeKey decodes the key of an entry or an override.
func decodeKey(key []byte) (messageKey, error) {
	if len(key) <= topicIndex || keyType(key[0]) != entryKey && keyType(key[0]) != overrideKey {
		return messageKey{}, errUnknownKey
	}
	recordOrigin := origin{unique.Make(string(key[partitionIndex:])), int64(binary.BigEndian.Uint64(key[offsetIndex:]))}
	return messageKey{entryID{recordOrigin, binary.BigEndian.Uint64(key[generationIndex:])}, keyType(key[0])}, nil
}

// selectPartition returns the same partition for all keys of one origin.
func selectPartition(key []byte, partitionCount int) int32 {
	return int32(crc32.ChecksumIEEE(key[offsetIndex:]) % uint32(partitionCount))
}

// dueTime is the start of every value, and all of an override's. Its times are
// Unix milliseconds on the writer's clock.
type dueTime struct {
	clock          clockType
	due, writtenAt int64
}

// newDueTime rounds so that the delay is never shorter than due minus now.
func newDueTime(clock clockType, due, now time.Time) dueTime {
	return dueTime{clock, due.Add(time.Millisecond - 1).UnixMilli(), now.UnixMilli()}
}

func (d dueTime) appendTo(value []byte) []byte {
	return kbin.AppendInt64(kbin.AppendInt64(append(value, formatVersion, byte(d.clock)), d.due), d.writtenAt)
}

func readDueTime(r *kbin.Reader) (dueTime, error) {
	if version := uint8(r.Int8()); r.Ok() && version != formatVersion {
		return dueTime{}, fmt.Errorf("its value has format version %d, and this version of Hark reads %d", version, formatVersion)
	}
	d := dueTime{clockType(r.Int8()), r.Int64(), r.Int64()}
	if !r.Ok() || d.clock >= clockTypeCount || max(d.due, d.writtenAt) > maxMillis || min(d.due, d.writtenAt) < -maxMillis {
		return dueTime{}, errMalformedValue
	}
	return d, nil
}

// resolveDue returns the due time of stored, whose value starts with d, on the broker's
// clock. The writer's clock stands in for it on a topic without LogAppendTime.
func (d dueTime) resolveDue(stored *record.Raw) int64 {
	switch {
	case d.clock == absoluteClock || !stored.LogAppendTime:
		return d.due
	case d.due <= d.writtenAt:
		return stored.Timestamp.UnixMilli()
	}
	return stored.Timestamp.UnixMilli() + 1 + d.due - d.writtenAt // the timestamp is rounded down
}

// listCounters returns the stored counters of entry. A new one goes at the end.
func listCounters(entry *source.DelayEntry) [6]*int {
	p := &entry.Progress
	return [...]*int{&entry.Record.Attempt, &p.FailureCount, &p.ExemptCount, &p.ReleaseCount, &p.CrashCount, &p.DeliveryLimit}
}

// encodeEntry returns the value of entry.
func encodeEntry(entry *source.DelayEntry, due dueTime) []byte {
	r := &entry.Record
	var flags byte
	if r.Tombstone {
		flags |= tombstoneFlag
	}
	if r.LogAppendTime {
		flags |= logAppendTimeFlag
	}
	value := due.appendTo(make([]byte, 0, 96+len(entry.SourceTopic)+record.PayloadSize(r)+8*len(r.Headers)))
	value = kbin.AppendInt64(append(value, byte(entry.Reason), flags), int64(entry.Tenant))
	value = kbin.AppendInt16(kbin.AppendInt64(value, r.Timestamp.UnixMilli()), r.DeliveryCount)
	value = kbin.AppendVarlong(value, entry.Progress.FirstFailedAt)
	counters := listCounters(entry)
	value = kbin.AppendVarint(value, int32(len(counters)))
	for _, counter := range counters {
		value = kbin.AppendVarlong(value, int64(*counter))
	}
	value = kbin.AppendVarintString(value, entry.SourceTopic)
	value = kbin.AppendVarintBytes(kbin.AppendVarintBytes(value, r.Key), r.Value)
	value = kbin.AppendVarint(value, int32(len(r.Headers)))
	for _, header := range r.Headers {
		value = kbin.AppendVarintBytes(kbin.AppendVarintString(value, header.Key), header.Value)
	}
	return value
}

// decodeEntry sets entry from id and value, into which it then points. Its Due is
// the writer's. With isValidationOnly it omits the fields that need an allocation.
func decodeEntry(entry *source.DelayEntry, id entryID, value []byte, isValidationOnly bool) (dueTime, error) {
	reader := kbin.Reader{Src: value}
	due, err := readDueTime(&reader)
	if err != nil {
		return due, err
	}
	*entry = source.DelayEntry{}
	r := &entry.Record
	entry.Due, entry.Reason = time.UnixMilli(due.due), source.DelayReason(reader.Int8())
	flags := reader.Int8()
	r.Tombstone, r.LogAppendTime = flags&tombstoneFlag != 0, flags&logAppendTimeFlag != 0
	entry.Tenant, r.Timestamp, r.DeliveryCount = uint64(reader.Int64()), time.UnixMilli(reader.Int64()), reader.Int16()
	entry.Progress.FirstFailedAt = reader.Varlong()
	counters := listCounters(entry)
	for i := range reader.VarintArrayLen() {
		if counter := int(reader.Varlong()); int(i) < len(counters) {
			*counters[i] = counter
		}
	}
	sourceTopic := reader.VarintBytes()
	r.Key, r.Value = reader.VarintBytes(), reader.VarintBytes()
	for range reader.VarintArrayLen() {
		if name, value := reader.VarintBytes(), reader.VarintBytes(); !isValidationOnly {
			r.Headers = append(r.Headers, record.Header{Key: string(name), Value: value})
		}
	}
	if !reader.Ok() {
		return due, errMalformedValue
	}
	if !isValidationOnly {
		id.setCoordinates(entry)
		entry.SourceTopic = string(sourceTopic)
	}
	return due, nil
}

// DecodeEntry decodes a record of a queue topic, with the due time that its writer gave.
// entry is nil if the record is not an entry, such as a tombstone, and points into value.
func DecodeEntry(key, value []byte) (entry *source.DelayEntry, err error) {
	if value == nil {
		return nil, nil
	}
	decodedKey, err := decodeKey(key)
	if err != nil || decodedKey.keyType != entryKey {
		return nil, err
	}
	entry = new(source.DelayEntry)
	if _, err := decodeEntry(entry, decodedKey.entryID, value, false); err != nil {
		return nil, err
	}
	return entry, nil
}

// buildMessage returns the message with key and value for partition.
func buildMessage(partition record.TopicPartition, key messageKey, value []byte) record.Message {
	return record.Message{Topic: partition.Topic, Partition: &partition.Partition, Key: key.encode(), Value: value}
}

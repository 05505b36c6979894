package deadletter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// partHeader marks one part of a dead letter that was too large for its topic.
// Its value is "1 <id> <index> <count>": the format version, a UUID shared by
// the parts, and the part's index, counted from 0. The parts' values, joined,
// are the whole dead letter as one record of Kafka's batch format 2.
const partHeader = "hark_dlt-part"

// DeadLetter is the content of a dead letter, of one of its parts, or of a retry.
type DeadLetter struct {
	Key, Value []byte
	Headers    []Header
}

// Part identifies one part of a split dead letter.
type Part struct {
	ID           uuid.UUID
	Index, Count int
}

// Size is the number of bytes in the key, value and headers.
func (content DeadLetter) Size() int {
	n := len(content.Key) + len(content.Value)
	for _, h := range content.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

// Split divides content into parts whose values hold at most size bytes. Each part has
// "<id>-<index>" as its key, so that compaction removes none, and the latest
// origin and a short form of the failure as headers.
func Split(content DeadLetter, size int) []DeadLetter {
	record := kmsg.Record{Key: content.Key, Value: content.Value}
	for _, h := range content.Headers {
		record.Headers = append(record.Headers, kmsg.Header(h))
	}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	fragments := slices.Collect(slices.Chunk(record.AppendTo(nil), size))

	origin, failure, _ := ReadHeaders(content.Headers)
	failure.Message, failure.Stack = truncateUTF8(failure.Message, 128), ""
	id := uuid.NewString()
	parts := make([]DeadLetter, len(fragments))
	for i, fragment := range fragments {
		header := Header{partHeader, fmt.Appendf(nil, "1 %s %d %d", id, i, len(fragments))}
		parts[i] = DeadLetter{Key: fmt.Appendf(nil, "%s-%d", id, i), Value: fragment, Headers: append(BuildHeaders(nil, origin, failure), header)}
	}
	return parts
}

// ReadPart reports whether headers belong to a part of a split dead letter, and which.
func ReadPart(headers []Header) (p Part, ok bool, err error) {
	v := findLastValue(headers, partHeader)
	if v == nil {
		return Part{}, false, nil
	}
	var id string
	if _, err = fmt.Fscanf(strings.NewReader(string(v)), "1 %36s %d %d", &id, &p.Index, &p.Count); err == nil {
		p.ID, err = uuid.Parse(id)
	}
	if err != nil || p.Index < 0 || p.Index >= p.Count {
		return Part{}, true, fmt.Errorf("header %s is not in format 1: %q", partHeader, truncateUTF8(string(v), 80))
	}
	return p, true, nil
}

// Join restores a dead letter from the values of all its parts, in order.
func Join(values [][]byte) (DeadLetter, error) {
	var record kmsg.Record
	if err := record.ReadFrom(slices.Concat(values...)); err != nil {
		return DeadLetter{}, errors.New("the parts of a dead letter do not form a record")
	}
	content := DeadLetter{Key: record.Key, Value: record.Value}
	for _, h := range record.Headers {
		content.Headers = append(content.Headers, Header(h))
	}
	return content, nil
}

package listener

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/record"
)

// NotBeforeHeader has the time before which no listener's handler receives a record:
// decimal milliseconds since the Unix epoch, as [NotBefore] writes it, or an RFC 3339 time.
const NotBeforeHeader = record.NotBeforeHeader

// SendOption changes one message, after it has been encoded.
type SendOption func(*Message)

// WithKey sets the key, replacing the result of [Output.Key].
func WithKey(key []byte) SendOption { return func(m *Message) { m.Key = key } }

// WithHeader adds a header.
func WithHeader(key string, value []byte) SendOption {
	return func(m *Message) { m.Headers = append(m.Headers, Header{key, value}) }
}

// WithReplyPartition requests, in a [Sender.Request], the reply on this partition.
func WithReplyPartition(partition int32) SendOption {
	return WithHeader(ReplyPartitionHeader, binary.BigEndian.AppendUint32(nil, uint32(partition)))
}

// WithPartition selects the partition. If the topic does not have it, the key decides.
func WithPartition(partition int32) SendOption {
	return func(m *Message) { m.Partition = &partition }
}

// WithTimestamp sets the record's timestamp, which by default is the time of the
// call. A broker may refuse one that is far from its own time, with [ErrRefused].
func WithTimestamp(timestamp time.Time) SendOption {
	return func(m *Message) { m.Timestamp = timestamp }
}

// NotBefore schedules the message: it is written now, and no listener's handler
// receives it before due. A time in the past has no effect. With one that is more
// than 10 years ahead, the send fails with [ErrRefused].
func NotBefore(due time.Time) SendOption {
	return WithHeader(NotBeforeHeader, record.FormatNotBefore(due))
}

// validateMessage returns an error that wraps ErrRefused if m has a value that no consumer could use.
func validateMessage(m *Message) error {
	if !m.Timestamp.IsZero() && m.Timestamp.UnixMilli() < 0 {
		return fmt.Errorf("%v: %w: its timestamp is before 1970", m, ErrRefused)
	}
	for _, header := range m.Headers {
		if header.Key != NotBeforeHeader {
			continue
		}
		if _, err := record.ParseNotBefore(header.Value, time.Now()); err != nil {
			return fmt.Errorf("%v: %w: %w", m, ErrRefused, err)
		}
	}
	return nil
}

package outbox

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/listener"
)

var errMalformedHeaders = fmt.Errorf("%w: its headers column is not in format %d", listener.ErrRefused, formatVersion)

// appendArguments appends the values of messageColumns for m.
func appendArguments(args []any, messageID string, m *listener.Message) []any {
	var partition, timestampMillis, key, value any // NULL, also for a driver that stores a nil slice as an empty one
	if m.Partition != nil {
		partition = *m.Partition
	}
	if !m.Timestamp.IsZero() {
		timestampMillis = m.Timestamp.UnixMilli()
	}
	if m.Key != nil {
		key = m.Key
	}
	if m.Value != nil {
		value = m.Value
	}
	return append(args, messageID, m.Topic, partition, timestampMillis, key, value, encodeHeaders(m.Headers))
}

// encodeHeaders returns headers as a record of Kafka's batch format 2 has them.
func encodeHeaders(headers []listener.Header) []byte {
	data := kbin.AppendVarint(nil, int32(len(headers)))
	for _, header := range headers {
		data = kbin.AppendVarintBytes(kbin.AppendVarintString(data, header.Key), header.Value)
	}
	return data
}

// decodeHeaders is the inverse of encodeHeaders. The result has capacity for one more header.
func decodeHeaders(data []byte) ([]listener.Header, error) {
	reader := kbin.Reader{Src: data}
	headerCount := max(reader.VarintArrayLen(), 0)
	headers := make([]listener.Header, headerCount, headerCount+1)
	for i := range headers {
		headers[i] = listener.Header{Key: reader.VarintString(), Value: reader.VarintBytes()}
	}
	if !reader.Ok() || len(reader.Src) > 0 {
		return nil, errMalformedHeaders
	}
	return headers, nil
}

// storedMessage is one row of the outbox.
type storedMessage struct {
	rowID     int64
	messageID string
	message   listener.Message // with the IDHeader
	size      int              // as schema.readMessages counts it, in bytes
	decodeErr error            // why it cannot be published
}

// scanMessage reads a row of schema.readMessages.
func scanMessage(row sqldialect.Row) (s storedMessage, err error) {
	m := &s.message
	var timestampMillis *int64
	var headers []byte
	var isKeyNull, isValueNull bool
	err = row.Scan(&s.rowID, &s.messageID, &m.Topic, &m.Partition, &timestampMillis, &m.Key, &m.Value, &headers, &isKeyNull, &isValueNull)
	if m.Key == nil && !isKeyNull { // SQLite drivers return nil for an empty value
		m.Key = []byte{}
	}
	if m.Value == nil && !isValueNull {
		m.Value = []byte{}
	}
	if timestampMillis != nil {
		m.Timestamp = time.UnixMilli(*timestampMillis)
	}
	s.size = len(m.Key) + len(m.Value) + len(headers)
	m.Headers, s.decodeErr = decodeHeaders(headers)
	m.Headers = append(m.Headers, listener.Header{Key: IDHeader, Value: []byte(s.messageID)})
	return s, err
}

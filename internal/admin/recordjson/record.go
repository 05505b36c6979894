// Package recordjson is the JSON format of records, which tail, dlt list and export
// write and produce reads. docs/cli.md specifies it.
package recordjson

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/record"
)

// Record is a record with its coordinates.
type Record struct {
	Coordinates
	Content
}

// NewRecord converts r, and shares its key and values.
func NewRecord(r *kgo.Record) Record {
	return Record{NewCoordinates(r.Topic, r.Partition, r.Offset, r.Timestamp), NewContent(r.Key, r.Value, r.Headers)}
}

// Coordinates are a record's topic, partition, offset and timestamp.
type Coordinates struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Time      string `json:"time,omitempty"`
}

// NewCoordinates omits a zero timestamp.
func NewCoordinates(topic string, partition int32, offset int64, timestamp time.Time) Coordinates {
	coordinates := Coordinates{Topic: topic, Partition: partition, Offset: offset}
	if !timestamp.IsZero() {
		coordinates.Time = FormatTimestamp(timestamp)
	}
	return coordinates
}

// FormatTimestamp returns t in RFC 3339, in UTC and with milliseconds.
func FormatTimestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// Content is a record's key, value and headers.
type Content struct {
	Key     Bytes    `json:"key"`
	Value   Bytes    `json:"value"`
	Headers []Header `json:"headers"`
}

// Header is a record header. Its key need not be valid UTF-8.
type Header struct {
	Key   Bytes `json:"key"`
	Value Bytes `json:"value"`
}

// NewContent accepts the header types of Hark and of franz-go. The result's Headers are never nil.
func NewContent[H ~record.Header](key, value []byte, headers []H) Content {
	content := Content{key, value, []Header{}}
	for _, h := range headers {
		header := record.Header(h)
		content.Headers = append(content.Headers, Header{append(Bytes{}, header.Key...), header.Value})
	}
	return content
}

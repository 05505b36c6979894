// Package control is a group's control topic, through which members report their
// oldest unsettled records and operators have one skipped. docs/cli.md gives the format.
//
//	topic := control.NewTopic(group, router, decompressor, publisher)
//	err := topic.Create(ctx)
//	messages, err := topic.ReadNew(ctx) // the first call only finds the end
//	err = topic.Write(ctx, control.Message{Type: control.TypeSkip, ID: id, Record: &position})
//
// No message matters for longer than a minute, so the topic is not compacted, and
// readers start at its end.
package control

import (
	"encoding/json"
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const messageFormat = 1

// ReportLifetime is how long a report is valid unless its member writes another.
const ReportLifetime = 30 * time.Second

// MessageType is the type of a [Message].
type MessageType string

// The message types.
const (
	TypeReport MessageType = "report" // from a member, whose earlier reports it replaces
	TypeSkip   MessageType = "skip"   // from an operator, repeated until it has a result
	TypeResult MessageType = "result" // from the member that has the record of a skip
)

// Message is the value of a record of the control topic, as JSON.
type Message struct {
	Format int         `json:"format"` // set by Topic.Write
	Type   MessageType `json:"type"`
	ID     string      `json:"id"`             // of the member in a report, and otherwise of the request
	Host   string      `json:"host,omitempty"` // of the writer

	Records []ReportedRecord   `json:"records,omitempty"` // of a report
	Record  *record.Position   `json:"record,omitempty"`  // of a skip
	Outcome source.SkipOutcome `json:"outcome,omitempty"` // of a result

	Timestamp time.Time `json:"-"` // of the Kafka record; set by Topic.ReadNew
}

// ReportedRecord is a [source.UnsettledRecord] in a report.
type ReportedRecord struct {
	record.Position
	AgeMillis int64              `json:"ageMs"`
	Attempts  int                `json:"attempts"`
	State     source.RecordState `json:"state"`
	IsStuck   bool               `json:"stuck"`
}

func encodeMessage(message Message) []byte {
	message.Format = messageFormat
	value, _ := json.Marshal(message) // its field types cannot fail to marshal
	return value
}

// decodeMessage returns false for a value that is malformed or has another format.
func decodeMessage(value []byte) (message Message, ok bool) {
	err := json.Unmarshal(value, &message)
	return message, err == nil && message.Format == messageFormat && message.ID != "" && (message.Type != TypeSkip || message.Record != nil)
}

package record

import (
	"fmt"
	"log/slog"
)

// The methods in this file keep keys, values and headers out of logs. They have
// value receivers, so that they also apply to a copy and to a slice's elements.

// String names the record as topic/partition@offset. It holds no payload.
func (r Record[T]) String() string {
	return fmt.Sprintf("%s/%d@%d", r.Topic, r.Partition, r.Offset)
}

// Format prints [Record.String] for every verb, %+v and %#v included.
func (r Record[T]) Format(state fmt.State, verb rune) { formatText(state, verb, r.String()) }

// LogValue gives [Record.String] to slog.
func (r Record[T]) LogValue() slog.Value { return slog.StringValue(r.String()) }

// MarshalJSON returns an error with the record's coordinates, since JSON loggers
// marshal a record that is inside a slice or a struct. To store a record, marshal
// its fields.
func (r Record[T]) MarshalJSON() ([]byte, error) { return nil, newMarshalError("record " + r.String()) }

// String names the message's topic, and its partition if that is set. It holds no payload.
func (m Message) String() string {
	if m.Partition == nil {
		return "message to " + m.Topic
	}
	return fmt.Sprintf("message to %s/%d", m.Topic, *m.Partition)
}

// Format prints [Message.String] for every verb, %+v and %#v included.
func (m Message) Format(state fmt.State, verb rune) { formatText(state, verb, m.String()) }

// LogValue gives [Message.String] to slog.
func (m Message) LogValue() slog.Value { return slog.StringValue(m.String()) }

// MarshalJSON returns an error, for the same reason as [Record.MarshalJSON].
func (m Message) MarshalJSON() ([]byte, error) { return nil, newMarshalError(m.String()) }

func newMarshalError(subject string) error {
	return fmt.Errorf("%s has no JSON form, so that its data stays out of logs: marshal the fields that you need", subject)
}

// formatText prints text with the width and flags of state: quoted for %q, and as %s for any other verb.
func formatText(state fmt.State, verb rune, text string) {
	if verb != 'q' {
		verb = 's'
	}
	_, _ = fmt.Fprintf(state, fmt.FormatString(state, verb), text)
}

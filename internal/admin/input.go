package admin

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/topicname"
)

// FieldError is an invalid value of one input. The command has a flag of the name Field.
type FieldError struct {
	Field string
	Err   error

	// LaterField is set if the value must be earlier than that of another input.
	// Err then gives the two values.
	LaterField string
}

func (e *FieldError) Error() string { return e.Describe("") }
func (e *FieldError) Unwrap() error { return e.Err }

// Describe is Error with prefix before each field's name.
func (e *FieldError) Describe(prefix string) string {
	if e.LaterField != "" {
		return fmt.Sprintf("%s%s must be before %s%s: %v", prefix, e.Field, prefix, e.LaterField, e.Err)
	}
	return fmt.Sprintf("%s%s: %v", prefix, e.Field, e.Err)
}

// TimeField is a time as the user entered it. An empty Text is unset.
type TimeField struct{ Name, Text string }

// ParseTimeRange parses two bounds with parse, which resolves relative times against
// now. An unset bound is the zero time. The error is a [*FieldError].
func ParseTimeRange(from, before TimeField, now time.Time, parse func(string, time.Time) (time.Time, error)) (start, end time.Time, err error) {
	if from.Text != "" {
		if start, err = parse(from.Text, now); err != nil {
			return start, end, &FieldError{Field: from.Name, Err: err}
		}
	}
	if before.Text != "" {
		if end, err = parse(before.Text, now); err != nil {
			return start, end, &FieldError{Field: before.Name, Err: err}
		}
		if !start.Before(end) {
			return start, end, &FieldError{Field: from.Name, LaterField: before.Name,
				Err: fmt.Errorf("they are %s and %s", recordjson.FormatTimestamp(start), recordjson.FormatTimestamp(end))}
		}
	}
	return start, end, nil
}

// ParseFutureTime is [scan.ParseTime], except that a duration counts forward from
// now unless it ends with "ago", and that it accepts "now".
func ParseFutureTime(text string, now time.Time) (time.Time, error) {
	if text == "now" {
		return now, nil
	}
	if _, err := scan.ParseTimestamp(text, now); err != nil {
		if delay, err := scan.ParseDuration(text); err == nil {
			return now.Add(delay), nil
		}
	}
	return scan.ParseTime(text, now)
}

var positionPattern = regexp.MustCompile(`^(.+)/(\d+)@(\d+)$`)

// ParsePosition parses TOPIC/PARTITION@OFFSET.
func ParsePosition(text string) (record.Position, error) {
	if parts := positionPattern.FindStringSubmatch(text); parts != nil {
		partition, partitionErr := strconv.ParseInt(parts[2], 10, 32)
		offset, offsetErr := strconv.ParseInt(parts[3], 10, 64)
		if partitionErr == nil && offsetErr == nil {
			return record.Position{Topic: parts[1], Partition: int32(partition), Offset: offset}, topicname.Validate(parts[1])
		}
	}
	return record.Position{}, fmt.Errorf("%q is not TOPIC/PARTITION@OFFSET, as in orders/0@42", text)
}

package record

import (
	"fmt"
	"strconv"
	"time"
)

// NotBeforeHeader is the header with the time before which no handler receives a record.
const NotBeforeHeader = "hark_not-before"

// MaxDelay is the longest time for which a record may be scheduled or snoozed.
const MaxDelay = 10 * 366 * 24 * time.Hour

// A number in this range is a current time in seconds. As milliseconds it would be
// a time before 1974, and its record would be handled early.
const minEpochSeconds, maxEpochSeconds = 1e8, 1e11

// FormatNotBefore returns the value of [NotBeforeHeader] for due, rounded up to a millisecond.
func FormatNotBefore(due time.Time) []byte {
	milliseconds := due.Add(time.Millisecond - 1).UnixMilli()
	if milliseconds < maxEpochSeconds {
		milliseconds = 0
	}
	return strconv.AppendInt(nil, milliseconds, 10)
}

// ParseNotBefore parses a value of [NotBeforeHeader]: decimal milliseconds since
// the Unix epoch, or an RFC 3339 time. The error does not quote the value.
func ParseNotBefore(value []byte, now time.Time) (time.Time, error) {
	var due time.Time
	switch milliseconds, err := strconv.ParseInt(string(value), 10, 64); {
	case err != nil:
		if due.UnmarshalText(value) != nil {
			return time.Time{}, fmt.Errorf("header %s is neither decimal milliseconds since the Unix epoch nor an RFC 3339 time", NotBeforeHeader)
		}
	case milliseconds >= minEpochSeconds && milliseconds < maxEpochSeconds:
		return time.Time{}, fmt.Errorf("header %s has seconds since the Unix epoch: use milliseconds", NotBeforeHeader)
	default:
		due = time.UnixMilli(milliseconds)
	}
	if due.After(now.Add(MaxDelay)) {
		return time.Time{}, fmt.Errorf("header %s is more than 10 years ahead, which is the limit", NotBeforeHeader)
	}
	return due, nil
}

package scan

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Position selects an offset in each partition of a topic. The zero value is the earliest record.
type Position struct {
	offset int64
	time   time.Time
	latest bool
}

// Offset returns the offset that p names, or 0 if it names none.
func (p Position) Offset() int64 { return p.offset }

// Time returns the time that p names, or the zero time.
func (p Position) Time() time.Time { return p.time }

const timeForms = "an age such as 90m or 7d, and a time such as 2026-03-01 or 2026-03-01T14:00:00Z"

// ParsePosition reads "earliest", "latest", an offset, or what [ParseTime]
// reads, in any letter case. A number that is valid both as an offset and as a
// time needs the prefix "offset:" or "time:".
func ParsePosition(text string, now time.Time) (Position, error) {
	normalized := strings.ToLower(normalizeSpace(text))
	if normalized == "earliest" || normalized == "latest" {
		return Position{latest: normalized == "latest"}, nil
	}
	digits, isExplicit := strings.CutPrefix(normalized, "offset:")
	if offset, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 63); err == nil {
		if t, notation, isTime := parseNumericTime(digits, now); isTime && !isExplicit {
			return Position{}, fmt.Errorf("%s is ambiguous: it can be an offset, or a time as %s (%s); write offset:%[1]s or time:%[1]s",
				digits, notation, t.Format(time.RFC3339Nano))
		}
		return Position{offset: int64(offset)}, nil
	}
	t, err := ParseTime(text, now)
	if errors.As(err, new(syntaxError)) {
		err = syntaxError{text, "none of earliest, latest, an offset, " + timeForms}
	}
	return Position{time: t}, err
}

// ParseTime reads what [ParseTimestamp] reads, or an age that [ParseDuration]
// reads and that counts back from now. The prefix "time:" and the suffix "ago" are optional.
func ParseTime(text string, now time.Time) (time.Time, error) {
	value := normalizeSpace(text)
	if prefix, rest, _ := strings.Cut(value, ":"); strings.EqualFold(prefix, "time") {
		value = rest
	}
	t, err := ParseTimestamp(value, now)
	if !errors.As(err, new(syntaxError)) {
		return t, err
	}
	if index := strings.LastIndexByte(value, ' '); index >= 0 && strings.EqualFold(value[index:], " ago") {
		value = value[:index]
	}
	age, err := ParseDuration(value)
	if errors.As(err, new(syntaxError)) {
		err = syntaxError{text, "none of " + timeForms}
	}
	if err != nil {
		return time.Time{}, err
	}
	return now.Add(-age), nil
}

package scan

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	durationTermPattern = regexp.MustCompile(`^(\d+(?:\.\d*)?|\.\d+) ?([a-zµμ]+) ?`)
	isoDurationPattern  = regexp.MustCompile(`^p((?:\d+[wd])*)(?:t((?:[\d.]+[hms])+))?$`)
	monthsPattern       = regexp.MustCompile(`^[\d.]+ ?M($| ?[\d.]+ ?[wWdDhH])`)
	dateTimePattern     = regexp.MustCompile(`^(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)?(?: ?([+-]\d\d):?(\d\d)?)?)? ?(?:Z|UTC|GMT)?$`)
)

var durationUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

const day = 24 * time.Hour

// syntaxError reports that text has none of the accepted forms. Any other error
// of a parser is about text whose form it recognized.
type syntaxError struct{ text, forms string }

func (e syntaxError) Error() string { return fmt.Sprintf("%q is %s", e.text, e.forms) }

// normalizeSpace trims text and reduces each run of white space to one space.
func normalizeSpace(text string) string { return strings.Join(strings.Fields(text), " ") }

// ParseDuration reads a duration that is not negative, in any letter case:
// 90m, 1d12h, "2 weeks" or PT2H. A day is 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	invalid := syntaxError{text, "not a duration such as 500ms, 90m or 7d"}
	terms := strings.ToLower(normalizeSpace(text))
	if match := isoDurationPattern.FindStringSubmatch(terms); match != nil {
		terms = match[1] + match[2]
	} else if monthsPattern.MatchString(normalizeSpace(text)) {
		return 0, fmt.Errorf("%q is ambiguous, since M can mean months: write minutes as m, or use days, as in 30d", text)
	}
	if terms == "" {
		return 0, invalid
	}
	var nanoseconds float64
	for terms != "" {
		match := durationTermPattern.FindStringSubmatch(terms)
		if match == nil || durationUnits[match[2]] == 0 {
			return 0, invalid
		}
		amount, _ := strconv.ParseFloat(match[1], 64) // out of range gives +Inf
		nanoseconds += amount * float64(durationUnits[match[2]])
		terms = terms[len(match[0]):]
	}
	if nanoseconds >= 1<<63 {
		return 0, fmt.Errorf("%q is longer than 292 years", text)
	}
	return time.Duration(nanoseconds + 0.5), nil
}

// ParseTimestamp reads an absolute time: a date with the year first, with an
// optional time of day and zone, or digits that [parseNumericTime] reads. The
// default zone is UTC.
func ParseTimestamp(text string, now time.Time) (time.Time, error) {
	normalized := strings.ToUpper(normalizeSpace(text))
	if t, _, ok := parseNumericTime(normalized, now); ok {
		return t, nil
	}
	match := dateTimePattern.FindStringSubmatch(normalized)
	if match == nil {
		return time.Time{}, syntaxError{text, "not a time such as 2026-03-01 or 2026-03-01T14:00:00Z"}
	}
	t, err := time.Parse("2006-1-2 15:04:05 -0700", fmt.Sprintf("%s-%s-%s %s%s %s%s", match[1], match[2], match[3],
		cmp.Or(match[4], "00:00"), cmp.Or(match[5], ":00"), cmp.Or(match[6], "+00"), cmp.Or(match[7], "00")))
	if err != nil {
		return time.Time{}, fmt.Errorf("%q has a month, day, time of day or zone out of range", text)
	}
	return t.UTC(), nil
}

// parseNumericTime reads digits as yyyyMMdd[HHmm[ss]] or as an epoch time, and
// names the notation. ok is false unless the time is between 2010 and a year
// from now; within that range no two notations share a number.
func parseNumericTime(digits string, now time.Time) (t time.Time, notation string, ok bool) {
	number, err := strconv.ParseUint(digits, 10, 63)
	if err != nil {
		return time.Time{}, "", false
	}
	switch n := int64(number); len(digits) {
	case 8, 12, 14:
		t, _ = time.Parse("20060102150405"[:len(digits)], digits) // an error gives the zero time
		notation = "a date"
	case 10:
		t, notation = time.Unix(n, 0), "epoch seconds"
	case 13:
		t, notation = time.UnixMilli(n), "epoch milliseconds"
	case 16:
		t, notation = time.UnixMicro(n), "epoch microseconds"
	case 19:
		t, notation = time.Unix(0, n), "epoch nanoseconds"
	}
	return t.UTC(), notation, t.Year() >= 2010 && t.Before(now.AddDate(1, 0, 0))
}

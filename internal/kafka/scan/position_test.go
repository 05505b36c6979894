package scan

import (
	"strings"
	"testing"
	"time"
)

var parserTestTime = time.Date(2026, 6, 15, 12, 0, 0, 0, time.FixedZone("JST", 9*3600))

func TestParseTimeAcceptsCommonForms(t *testing.T) {
	t.Parallel()
	for expected, inputs := range map[string][]string{
		"2026-06-08T03:00:00Z":      {"7d", "7D", "1w", "1W", "168h", "7 days", " 1  Week AGO ", "P7D", "p1w", "6d23h60m", "time:7d"},
		"2026-06-15T01:30:00Z":      {"90m", "1.5h", "1H30M", "1h 30min", "PT90M", "5400s", "5400000MS", "90 Minutes"},
		"2026-06-15T03:00:00Z":      {"0s"},
		"2026-03-01T00:00:00Z":      {"2026-03-01", "2026/3/1", "2026-03-01 utc", "time:20260301", "TIME:1772323200", "time: 1772323200000"},
		"2026-03-01T10:00:00Z":      {"2026-03-01 10:00", "2026-03-01t10:00:00z", "2026-03-01T11:00+01:00", "2026-03-01 4:30:00 -0530", "2026-03-01 12:00+02", "time:202603011000"},
		"2026-03-01T10:00:00.25Z":   {"2026-03-01T10:00:00.250Z", "2026-03-01 10:00:00,250", "time:1772359200250000"},
		"1969-12-31T23:59:59.999Z":  {"1969-12-31T23:59:59.999Z"},
		"2026-03-01T10:00:00.0001Z": {"time:1772359200000100000"},
	} {
		for _, input := range inputs {
			position, err := ParsePosition(input, parserTestTime)
			if actual := position.Time().UTC().Format(time.RFC3339Nano); err != nil || actual != expected {
				t.Errorf("ParsePosition(%q) = %s, %v; expected %s", input, actual, err, expected)
			}
			// A flag that takes no offset needs no prefix.
			input = strings.TrimPrefix(input, "time:")
			if actual, err := ParseTime(input, parserTestTime); err != nil || !actual.Equal(position.Time()) {
				t.Errorf("ParseTime(%q) = %v, %v; expected %s", input, actual, err, expected)
			}
		}
	}
}

func TestParsePositionReadsKeywordsAndOffsets(t *testing.T) {
	t.Parallel()
	for input, expected := range map[string]Position{
		"Earliest": {}, " LATEST\r": {latest: true}, "0": {}, "1500": {offset: 1500},
		"20261301": {offset: 20261301}, "5000000000": {offset: 5000000000},
		"offset:20260301": {offset: 20260301}, "Offset:1767225600000": {offset: 1767225600000},
	} {
		if actual, err := ParsePosition(input, parserTestTime); err != nil || actual != expected {
			t.Errorf("ParsePosition(%q) = %+v, %v; expected %+v", input, actual, err, expected)
		}
	}
}

func TestParsePositionRejectsAmbiguousAndInvalidText(t *testing.T) {
	t.Parallel()
	for expected, inputs := range map[string][]string{
		"epoch milliseconds (2026-01-01T00:00:00Z); write offset:1767225600000 or time:1767225600000": {"1767225600000"},

		"is ambiguous":     {"1767225600", "20260301", "202603011000", "20260301100000", "1767225600000000", "1767225600000000000"},
		"can mean months":  {"1M", "3 M ago", "1M2d"},
		"out of range":     {"2026-02-30", "2026-13-01", "2026-03-01 25:00"},
		"longer than":      {"99999999w"},
		"none of earliest": {"", "-1", "+5", "-2h", "1,500", "1e3", "P1M", "P", "1mo", "1y", "01/03/2026", "2026-03", "10:00", "2026-03-01 10:00 EST", "2026-03-01-10", "offset:-1", "time:5", "99999999999999999999"},
	} {
		for _, input := range inputs {
			if actual, err := ParsePosition(input, parserTestTime); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("ParsePosition(%q) = %+v, %v; expected an error with %q", input, actual, err, expected)
			}
		}
	}
}

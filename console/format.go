package console

import (
	"fmt"
	"html/template"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/hark-go/hark/internal/terminal"
)

const (
	maxTextBytes = 2000
	unknownValue = "–"
)

// buildTemplateFuncs returns no function that bypasses the escaping of html/template.
func buildTemplateFuncs(prefix string) template.FuncMap {
	return template.FuncMap{
		"link":         func(path string, pairs ...string) string { return buildURL(prefix, path, nil, pairs...) },
		"text":         formatText,
		"number":       formatNumber,
		"count":        formatCount,
		"rate":         formatRate,
		"bytes":        formatByteCount,
		"duration":     formatDuration,
		"milliseconds": func(count int64) string { return formatDuration(time.Duration(count) * time.Millisecond) },
		"relative":     func(t time.Time) string { return formatRelativeTime(t, time.Now()) },
		"utc":          func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
		"rfc3339":      func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },
		"join":         strings.Join,
		"explain":      explainError,
		"sparkline":    buildSparkline,
		"health":       describeHealth,
	}
}

// formatText shortens text from a broker, and escapes what is invisible or reorders other text.
func formatText(text string) string {
	if len(text) > maxTextBytes {
		text = strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
	}
	return terminal.EscapeLines(text)
}

// formatNumber groups the digits of an integer or of a pointer to one, which may be nil.
func formatNumber(integer any) string {
	value := reflect.Indirect(reflect.ValueOf(integer))
	if !value.IsValid() {
		return unknownValue
	}
	return message.NewPrinter(language.English).Sprintf("%d", value.Int())
}

// formatCount returns an integer and a noun, as in "1 entry" and "1,200 entries".
func formatCount(integer any, noun string) string {
	number := formatNumber(integer)
	if number == "1" {
		return "1 " + noun
	}
	if stem, ok := strings.CutSuffix(noun, "y"); ok && !strings.HasSuffix(stem, "a") {
		return number + " " + stem + "ies"
	}
	return number + " " + noun + "s"
}

func formatRate(perSecond float64) string {
	if perSecond > 0 && perSecond < 9.95 {
		return fmt.Sprintf("%.1f/s", max(perSecond, 0.1))
	}
	return formatNumber(int64(math.Round(perSecond))) + "/s"
}

// formatCompact shortens a value on an axis, as in 2.5k.
func formatCompact(value float64) string {
	unit := 0
	for ; value >= 1000 && unit < 4; unit++ {
		value /= 1000
	}
	return strconv.FormatFloat(value, 'f', -1, 32) + []string{"", "k", "M", "G", "T"}[unit]
}

func formatByteCount(byteCount int) string {
	switch {
	case byteCount >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(byteCount)/(1<<20))
	case byteCount >= 1<<10:
		return fmt.Sprintf("%.1f KiB", float64(byteCount)/(1<<10))
	}
	return formatCount(byteCount, "byte")
}

// formatDuration rounds d down to its largest unit that gives at least 2.
func formatDuration(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}

func formatRelativeTime(t, now time.Time) string {
	switch age := now.Sub(t); {
	case age.Abs() < time.Second:
		return "just now"
	case age < 0:
		return "in " + formatDuration(age.Abs())
	default:
		return formatDuration(age) + " ago"
	}
}

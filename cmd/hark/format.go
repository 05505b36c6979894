package main

import (
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/hark-go/hark/internal/terminal"
)

// formatOptional returns *value in decimal, or placeholder if value is nil.
func formatOptional(value *int64, placeholder string) string {
	if value == nil {
		return placeholder
	}
	return strconv.FormatInt(*value, 10)
}

// formatCount returns count and noun, as in "1 record" and "2 records".
func formatCount(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// formatDuration rounds d to seconds, and from a day on to hours, as in 1m30s and 3d4h.
func formatDuration(d time.Duration) string {
	if hours := int64(d.Round(time.Hour).Hours()); d >= 24*time.Hour {
		return fmt.Sprintf("%dd%dh", hours/24, hours%24)
	}
	return d.Round(time.Second).String()
}

// truncateBytes returns at most maxBytes of data, up to a UTF-8 character boundary.
func truncateBytes(data []byte, maxBytes int) []byte {
	if len(data) <= maxBytes {
		return data
	}
	length := maxBytes
	for length > maxBytes-utf8.UTFMax+1 && !utf8.RuneStart(data[length]) {
		length--
	}
	return data[:length]
}

// formatBytes escapes data, and distinguishes null from empty.
func formatBytes(data []byte) string {
	if data == nil {
		return "(null)"
	}
	return terminal.Escape(string(data))
}

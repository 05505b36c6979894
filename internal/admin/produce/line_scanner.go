package produce

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hark-go/hark/internal/kafka/producer"
)

// Format is how input is divided into records.
type Format string

// The input formats.
const (
	FormatLines Format = "lines" // each line of text is a value
	FormatJSON  Format = "json"  // each line of text is an object with a key, a value and headers
	FormatRaw   Format = "raw"   // the bytes before each line feed are a value
	FormatWhole Format = "whole" // all the input is one value
)

// ParseFormat returns the format that text names, ignoring case.
func ParseFormat(text string) (Format, error) {
	format := Format(strings.ToLower(text))
	if !slices.Contains([]Format{FormatLines, FormatJSON, FormatRaw, FormatWhole}, format) {
		return "", fmt.Errorf("%q is none of lines, json, raw and whole", text)
	}
	return format, nil
}

// isText reports whether the input is decoded, as opposed to written byte for byte.
func (f Format) isText() bool { return f == FormatLines || f == FormatJSON }

// lineDelimiters returns the bytes that end a line.
func (f Format) lineDelimiters() string {
	switch f {
	case FormatWhole:
		return ""
	case FormatRaw:
		return "\n"
	}
	return "\r\n"
}

// newLineScanner returns a scanner of the lines of input. It reads from input
// only when its buffer has no complete line.
func newLineScanner(input io.Reader, format Format) *bufio.Scanner {
	if format.isText() {
		// transform.Reader reads 4 KiB at a time, and every read of input ends a batch.
		buffered := bufio.NewReaderSize(input, producer.MaxOrderedBytes)
		input = transform.NewReader(buffered, &strictDecoder{Transformer: unicode.BOMOverride(transform.Nop)})
	}
	scanner := bufio.NewScanner(input)
	scanner.Buffer(make([]byte, producer.MaxOrderedBytes), maxLineBytes+len("\r\n"))
	delimiters, searchedBytes, afterCR := format.lineDelimiters(), 0, false
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		// A line ends at its CR, so that it does not wait for an LF that may never come.
		start := 0
		if afterCR && len(data) > 0 && data[0] == '\n' {
			start = 1
		}
		searchedBytes = max(searchedBytes, start)
		if index := bytes.IndexAny(data[searchedBytes:], delimiters); index >= 0 {
			end := searchedBytes + index
			searchedBytes, afterCR = 0, data[end] == '\r'
			return end + 1, data[start:end], nil
		}
		searchedBytes = len(data)
		if atEOF && scanner.Err() == nil && (format == FormatWhole || len(data) > start) {
			return 0, data[start:], bufio.ErrFinalToken
		}
		return 0, nil, nil
	})
	return scanner
}

// strictDecoder keeps the errors of a Unicode decoder visible to
// [validateText], and keeps it from delaying a short first line.
type strictDecoder struct {
	transform.Transformer
	started bool // some input has been consumed
}

// Transform implements [transform.Transformer].
func (d *strictDecoder) Transform(dst, src []byte, atEOF bool) (dstCount, srcCount int, err error) {
	// The decoder waits for 3 bytes before it starts, but "a\n" is a complete line.
	isShortLine := !d.started && len(src) < 3 && bytes.ContainsAny(src, "\r\n")
	dstCount, srcCount, err = d.Transformer.Transform(dst, src, atEOF || isShortLine)
	d.started = d.started || srcCount > 0

	// It substitutes U+FFFD for invalid UTF-16. Unless it only copied src, make those invalid again.
	if decoded := dst[:dstCount]; !bytes.HasSuffix(src[:srcCount], decoded) {
		copy(decoded, bytes.ReplaceAll(decoded, []byte("\ufffd"), []byte("\xff\xff\xff")))
	}
	return dstCount, srcCount, err
}

// validateText rejects invalid UTF-8, and NUL, which binary data and UTF-16
// without a byte order mark contain.
func validateText(line []byte) error {
	if utf8.Valid(line) && bytes.IndexByte(line, 0) < 0 {
		return nil
	}
	return ErrInvalidText
}

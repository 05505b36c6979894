package browse

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/hark-go/hark/internal/terminal"
)

const (
	previewBytes    = 120
	maxHexDumpBytes = 1 << 10
	maxJSONDepth    = 32 // indentation grows with the square of the depth
)

// Payload is a key, a value or a header value as printable text.
type Payload struct {
	Format      string // "null", "empty", "JSON", "text" or "binary"
	Text        string // has no control character but line feeds
	ByteCount   int    // of the whole data
	IsTruncated bool
	SchemaID    *uint32 // of binary data that has the schema registry's framing
}

// FormatPayload shows at most maxBytes of data: JSON indented, text escaped, and anything else as a hex dump.
func FormatPayload(data []byte, maxBytes int) Payload {
	shown := truncateAtRune(data, maxBytes)
	payload := Payload{Format: "text", ByteCount: len(data)}
	var indented bytes.Buffer
	switch {
	case data == nil:
		payload.Format = "null"
	case len(data) == 0:
		payload.Format = "empty"
	case isBinary(shown):
		shown = data[:min(len(data), maxBytes, maxHexDumpBytes)]
		payload.Format, payload.Text = "binary", hex.Dump(shown)
		if len(data) > 5 && data[0] == 0 {
			payload.SchemaID = new(binary.BigEndian.Uint32(data[1:]))
		}
	case len(shown) == len(data) && isShallowJSON(data) && json.Indent(&indented, data, "", "  ") == nil:
		payload.Format, payload.Text = "JSON", terminal.EscapeLines(strings.TrimSpace(indented.String()))
	default:
		payload.Text = terminal.EscapeLines(strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(string(shown)))
	}
	payload.IsTruncated = len(shown) < len(data)
	return payload
}

// FormatPreview returns the start of data on one line. It shares no memory with data.
func FormatPreview(data []byte) string {
	shown := truncateAtRune(data, previewBytes)
	var text string
	if isBinary(shown) {
		shown = data[:min(len(data), previewBytes/4)]
		text = hexKeyPrefix + hex.EncodeToString(shown)
	} else {
		text = terminal.Escape(string(shown))
	}
	if len(shown) < len(data) {
		text += "…"
	}
	return text
}

func isBinary(data []byte) bool { return !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 }

func truncateAtRune(data []byte, maxBytes int) []byte {
	if len(data) <= maxBytes {
		return data
	}
	length := maxBytes
	for length > max(maxBytes-utf8.UTFMax+1, 0) && !utf8.RuneStart(data[length]) {
		length--
	}
	return data[:length]
}

// isShallowJSON reports whether data starts with an object or an array of at most maxJSONDepth levels.
func isShallowJSON(data []byte) bool {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	for depth, tokenCount := 0, 1; depth <= maxJSONDepth; tokenCount++ {
		token, err := decoder.Token()
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		if err != nil || depth == 0 {
			return err == nil && tokenCount > 1
		}
	}
	return false
}

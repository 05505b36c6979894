package recordjson

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"regexp"
	"unicode/utf8"

	"github.com/hark-go/hark/internal/terminal"
)

// Bytes is binary data with a lossless JSON encoding: null for nil, a string for valid
// UTF-8, and otherwise {"base64": "..."}.
type Bytes []byte

// MarshalJSON implements [json.Marshaler].
func (b Bytes) MarshalJSON() ([]byte, error) {
	switch {
	case b == nil:
		return []byte("null"), nil
	case utf8.Valid(b):
		var text bytes.Buffer
		err := terminal.WriteJSON(&text, string(b))
		return text.Bytes(), err
	}
	return json.Marshal(map[string][]byte{"base64": b})
}

// UnmarshalJSON implements [json.Unmarshaler] with [ParseBytes].
func (b *Bytes) UnmarshalJSON(data []byte) (err error) {
	*b, err = ParseBytes(data)
	return err
}

// ParseBytes returns the bytes that a valid JSON value encodes. It reverses
// [Bytes.MarshalJSON], and returns any other value as compact JSON text. Empty
// data is null. Errors quote no part of data.
func ParseBytes(data json.RawMessage) ([]byte, error) {
	if len(data) == 0 || data[0] == 'n' {
		return nil, nil
	}
	if data[0] == '"' {
		return parseString(data)
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, data); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(compact.Bytes(), []byte(`{"base64":"`)) {
		return compact.Bytes(), nil
	}
	var members map[string]string
	if err := json.Unmarshal(data, &members); err != nil || len(members) > 1 {
		return compact.Bytes(), nil
	}
	decoded, err := base64.StdEncoding.DecodeString(members["base64"])
	if err != nil {
		return nil, errors.New(`{"base64": "..."} stands for binary data, but its string is not valid base64`)
	}
	return decoded, nil
}

// escapePattern matches one escape of a JSON string. Group 1 is an unpaired surrogate.
var escapePattern = regexp.MustCompile(`(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)`)

// parseString rejects an unpaired surrogate, which encoding/json replaces with U+FFFD.
func parseString(data []byte) ([]byte, error) {
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return nil, err
	}
	decoded := append([]byte{}, text...)
	if !bytes.Contains(decoded, []byte("\ufffd")) {
		return decoded, nil
	}
	for remaining := data; ; {
		match := escapePattern.FindSubmatchIndex(remaining)
		if match == nil {
			return decoded, nil
		}
		if match[2] >= 0 {
			return nil, errors.New(`a string escapes an unpaired surrogate: write binary data as {"base64": "..."}`)
		}
		remaining = remaining[match[1]:]
	}
}

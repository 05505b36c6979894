package recordjson

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/hark-go/hark/internal/terminal"
)

func FuzzOutputIsPrintableAndJSONRoundTrips(f *testing.F) {
	for _, seed := range []string{"", "naïve \"<b>\\", "\x1b[2J\r\n\t\x7f", "\u009b\u202e\u2028\U000e0001", "\x9b\xff\xc3", "\ufffd", "null"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = append([]byte{}, data...)
		var encoded bytes.Buffer
		if err := terminal.WriteJSON(&encoded, []Bytes{data, nil}); err != nil {
			t.Fatal(err)
		}
		for _, text := range []string{terminal.Escape(string(data)), strings.TrimSuffix(encoded.String(), "\n")} {
			if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Errorf("%q is printed as %q", data, text)
			}
		}
		var decoded []Bytes
		if err := json.Unmarshal(encoded.Bytes(), &decoded); err != nil || !reflect.DeepEqual(decoded, []Bytes{data, nil}) {
			t.Errorf("%q was decoded as %q: %v", data, decoded, err)
		}
	})
}

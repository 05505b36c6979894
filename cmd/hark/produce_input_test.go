package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
)

func encodeUTF16(text string, order binary.AppendByteOrder) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

// formatRecords returns "key|value|name=value..." for each record.
func formatRecords(records []*kgo.Record) (formatted []string) {
	for _, r := range records {
		text := formatBytes(r.Key) + "|" + formatBytes(r.Value)
		for _, h := range r.Headers {
			text += "|" + h.Key + "=" + formatBytes(h.Value)
		}
		formatted = append(formatted, text)
	}
	return formatted
}

func TestProduceIgnoresEncodingLineEndsAndBlankLines(t *testing.T) {
	t.Parallel()
	encodings := map[string]func(string) string{
		"UTF-8":     func(text string) string { return text },
		"UTF-8 BOM": func(text string) string { return "\ufeff" + text },
		"UTF-16LE":  func(text string) string { return encodeUTF16("\ufeff"+text, binary.LittleEndian) },
		"UTF-16BE":  func(text string) string { return encodeUTF16("\ufeff"+text, binary.BigEndian) },
	}
	// In UTF-16, U+0D0A consists of the bytes of a line feed and a carriage return.
	expected := []string{"zoë|crème 🍮", "k2| \u0d0a:x "}
	for format, test := range map[string]struct{ lines, flags []string }{
		"lines": {[]string{"zoë:crème 🍮", "k2: \u0d0a:x "}, []string{"--key-separator", ":"}},
		"JSON":  {[]string{`{"key":"zoë","value":"crème 🍮"}`, `{"Key":"k2","VALUE":" \u0d0a:x "}`}, nil},
	} {
		t.Run(format, func(t *testing.T) {
			f := newFixture(t)
			topic := f.NewTopic(1)
			args := f.buildArgs(append([]string{"produce", topic, "--input", format}, test.flags...))
			var names []string
			for encoding, encode := range encodings {
				for _, layout := range []string{"%s\n%s", "%s\r\n%s\r\n", "%s\r%s\r", "\n%s\n\n \t\n%s\n\n", "\r\n%s\r\r\n\ufeff%s\n\r"} {
					name, input := fmt.Sprintf("%s %q", encoding, layout), encode(fmt.Sprintf(layout, test.lines[0], test.lines[1]))
					for _, stdin := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
						var printed strings.Builder
						if runCommandLine(t.Context(), args, stdin, &printed, &printed) != 0 || !strings.Contains(printed.String(), "Wrote 2 records") {
							t.Fatalf("%s: %s", name, &printed)
						}
						names = append(names, name)
					}
				}
			}
			records := formatRecords(f.Read(topic, 2*len(names)))
			for i, name := range names {
				if actual := records[2*i : 2*i+2]; !slices.Equal(actual, expected) {
					t.Errorf("%s: records are %q, expected %q", name, actual, expected)
				}
			}
		})
	}
}

func TestProduceRejectsInvalidText(t *testing.T) {
	f := newFixture(t)
	const line = `{"value":"ok"}` + "\r\n"
	utf16Prefix := encodeUTF16("\ufeff"+line+"\r\n"+`{"value":"`, binary.LittleEndian)
	for name, test := range map[string]struct {
		input                   string
		lineNumber, recordCount int
	}{
		"Windows-1252":            {line + "\r\n" + "{\"value\":\"caf\xe9\"}", 3, 1},
		"invalid after a BOM":     {"\ufeff" + line + "\r" + "{\"value\":\"caf\xe9\"}", 3, 1},
		"unpaired surrogate":      {utf16Prefix + "\x00\xd8" + encodeUTF16(`"}`+"\n", binary.LittleEndian), 3, 1},
		"truncated UTF-16":        {utf16Prefix + "x", 3, 1},
		"UTF-16LE without a BOM":  {encodeUTF16(line, binary.LittleEndian), 1, 0},
		"UTF-16BE without a BOM":  {encodeUTF16(line, binary.BigEndian), 1, 0},
		"UTF-32 with a BOM":       {"\xff\xfe\x00\x00a\x00\x00\x00", 1, 0},
		"truncated UTF-8 at EOF ": {line + "\xe2\x82", 2, 1},
	} {
		for _, format := range []string{"lines", "json"} {
			topic := f.NewTopic(1)
			_, stderr, status := f.withStdin(test.input).runCommand("produce", topic, "--input", format)
			assertContains(t, stderr, fmt.Sprintf("line %d:", test.lineNumber), "--input raw")
			if actual := f.EndOffsets(topic)[0]; status == 0 || actual != int64(test.recordCount) {
				t.Errorf("%s as %s: status %d and %d records, expected a failure and %d", name, format, status, actual, test.recordCount)
			}
		}
	}
}

func TestProduceKeepsReplacementCharacterInUTF8(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1)
	f.withStdin("a\ufffd\n").requireSuccess("produce", topic)
	f.withStdin("\ufeffa\ufffd\n").requireSuccess("produce", topic)
	if actual := kafkatest.Values(f.Read(topic, 2)); !slices.Equal(actual, []string{"a\ufffd", "a\ufffd"}) {
		t.Errorf("values are %q", actual)
	}
}

func TestProduceSendsEachLineWithoutMoreInput(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string][]string{
		"shorter than a BOM": {"a\n", "b\n"},
		"split CRLF":         {"a\r", "\nb\r"},
		"after blank lines":  {"\n\r\na\r\n", "\n\nb\n"},
		"UTF-16":             {"\xff\xfea\x00\r\x00", "\n\x00b\x00\n\x00"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			topic := f.NewTopic(1)
			stdin, pipe := io.Pipe()
			status := make(chan int, 1)
			go func() {
				status <- runCommandLine(t.Context(), f.buildArgs([]string{"produce", topic}), stdin, io.Discard, io.Discard)
			}()
			for i, data := range writes {
				_, _ = io.WriteString(pipe, data)
				if actual := kafkatest.Values(f.Read(topic, i+1)); !slices.Equal(actual, []string{"a", "b"}[:i+1]) {
					t.Fatalf("values after write %d are %q", i, actual)
				}
			}
			pipe.Close()
			if actual := kafkatest.ReceiveValue(t, "the exit status", status); actual != 0 {
				t.Errorf("status %d", actual)
			}
		})
	}
}

func TestProduceAcceptsEveryJSONValue(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1)
	var input string
	var expected []string
	for _, test := range [][2]string{
		{`{"key":"o","value":{"z": 1.50, "a":["<b> c"]},"headers":{"z":"1","a":null,"z":{"n":2}}}`, `o|{"z":1.50,"a":["<b> c"]}|z=1|a=(null)|z={"n":2}`},
		{`{"value":{"base64":"b2s=","file":"x"}}`, `(null)|{"base64":"b2s=","file":"x"}`},
		{`{"value":{"Base64":"b2s="}}`, `(null)|{"Base64":"b2s="}`},
		{`{"value":{"base64":null}}`, `(null)|{"base64":null}`},
		{`{"value":{ "base64" : "b2s=" },"headers":{"h":{"base64":"/w=="}}}`, `(null)|ok|h=\xff`},
		{`{"value":{"base64":""},"headers":null}`, `(null)|`},
		{`{"key":12345678901234567890,"value":[1,true]}`, `12345678901234567890|[1,true]`},
		{`{"key":{"id":1},"value":false,"headers":{}}`, `{"id":1}|false`},
		{`{"value":{},"headers":[{"key":"n","value":3},{"key":""}]}`, `(null)|{}|n=3|=(null)`},
		{`{"key":"","value":null}`, `|(null)`},
		{`{"value":"\ud83c\udf6e \ufffd \\ud800"}`, "(null)|🍮 \ufffd \\ud800"},
	} {
		input, expected = input+test[0]+"\n", append(expected, test[1])
	}
	f.withStdin(input).requireSuccess("produce", topic, "--input", "json")
	for i, actual := range formatRecords(f.Read(topic, len(expected))) {
		if actual != expected[i] {
			t.Errorf("line %d: record is %s, expected %s", i+1, actual, expected[i])
		}
	}
}

func TestProduceErrorsOmitRecordData(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1)
	for input, expected := range map[string]string{
		`{"value":{"base64":"hunter2!"}}`:             "not valid base64",
		`{"value":"hunter2\ud800"}`:                   "unpaired surrogate",
		`{"value":1,"headers":{"hunter2\udc00":"x"}}`: "unpaired surrogate",
		`{"value":1,"headers":"hunter2"}`:             `"headers"`,
		`{"value":1,"headers":[{"token":"hunter2"}]}`: `header 1 has no "key"`,
		`{"value":hunter2}`:                           "invalid JSON at byte 10",
		`["hunter2"]`:                                 "one object per line",
		`{"value":"hunter2"} {"value":2}`:             "one object per line",
	} {
		_, stderr, status := f.withStdin(input).runCommand("produce", topic, "--input", "json")
		if assertContains(t, stderr, "line 1:", expected); status == 0 || strings.Contains(stderr, "hunter2") || strings.Contains(stderr, "'h'") {
			t.Errorf("%s: status %d, %s", input, status, stderr)
		}
	}
	if _, stderr, status := f.runCommand("produce", topic, "-H", "Authorization: hunter2"); status == 0 || strings.Contains(stderr, "hunter2") {
		t.Errorf("--header: status %d, %s", status, stderr)
	}
}

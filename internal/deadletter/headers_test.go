package deadletter

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

var testOrigin = Origin{Topic: "t", Partition: 3, Offset: 1 << 40, Timestamp: time.UnixMilli(1_700_000_000_000), LogAppendTime: true, Group: "g"}

func TestDeadLetterHeadersStayBounded(t *testing.T) {
	headers := []Header{{"own", nil}}
	for offset := range int64(100) {
		o := testOrigin
		o.Offset = offset
		headers = BuildHeaders(headers, o, Failure{Message: strings.Repeat("é", 1<<20), Stack: "\xff"})
	}
	offsets := findValues(headers, "kafka_dlt-original-offset")
	if len(headers) != 1+6*maxOrigins+4 || offsets[0][7] != 0 || offsets[1][7] != 91 || (DeadLetter{Headers: headers}).Size() > 8<<10 {
		t.Errorf("%d headers, offsets %v", len(headers), offsets)
	}
	if o, f, _ := ReadHeaders(headers); o.Offset != 99 || !utf8.ValidString(f.Message+f.Stack) {
		t.Errorf("read %+v", o)
	}
	if remaining := StripHeaders(headers); len(remaining) != 1 {
		t.Errorf("Strip kept %v", remaining)
	}
}

func TestRetryHeadersKeepTheFirstOrigin(t *testing.T) {
	failure := Failure{"type", "cause", "message", "stack"}
	expected := Retry{Attempt: 3, Due: time.UnixMilli(0x80_0000_0000), Group: "g"}
	first := BuildRetryHeaders(AddRetryOrigin(nil, testOrigin), Retry{Attempt: 2, Group: "g"}, Failure{})
	second := BuildRetryHeaders(first, expected, failure)
	if o, f, ok := ReadHeaders(second); !ok || o != testOrigin || f != failure || ReadRetry(second) != expected || len(second) != len(first) {
		t.Errorf("read %+v, %+v, %+v", o, f, ReadRetry(second))
	}
	if due := findLastValue(second, dueHeader); !bytes.Equal(due, []byte{0, 0x80, 0, 0, 0, 0}) {
		t.Errorf("the due time is not in two's complement: %x", due)
	}
}

func TestJoinRestoresASplitDeadLetter(t *testing.T) {
	for _, content := range []DeadLetter{
		{Key: bytes.Repeat([]byte("k"), 900), Headers: BuildHeaders([]Header{{"null", nil}, {"empty", []byte{}}}, testOrigin, Failure{})},
		{Value: bytes.Repeat([]byte("v"), 2000), Headers: BuildHeaders(nil, testOrigin, Failure{})},
	} {
		parts := Split(content, 256)
		var fragments [][]byte
		for i, part := range parts {
			p, ok, err := ReadPart(part.Headers)
			if o, _, _ := ReadHeaders(part.Headers); !ok || err != nil || p.Index != i || p.Count != len(parts) || len(part.Value) > 256 || o != testOrigin {
				t.Fatalf("part %d: %+v, %v", i, p, err)
			}
			fragments = append(fragments, part.Value)
		}
		if joined, err := Join(fragments); err != nil || !reflect.DeepEqual(joined, content) {
			t.Errorf("joined %+v, %v", joined, err)
		}
		if _, err := Join(fragments[:len(fragments)-1]); err == nil {
			t.Error("a dead letter was joined without its last part")
		}
	}
}

// FuzzHeaders gives every header that is parsed the same arbitrary value.
func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{"", "\xff\xff\xff\xff", "\x7f\xff\xff\xff\xff\xff\xff\xff", "1 00000000-0000-0000-0000-000000000000 2 1"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		var headers []Header
		for _, key := range reservedKeys {
			headers = append(headers, Header{key, value})
		}
		if _, _, ok := ReadHeaders(headers); !ok || ReadRetry(headers).Attempt < 2 {
			t.Errorf("retry %+v", ReadRetry(headers))
		}
		if p, ok, err := ReadPart(headers); ok && err == nil && (p.Index < 0 || p.Index >= p.Count) {
			t.Errorf("part %+v", p)
		}
		if content, err := Join([][]byte{value}); err == nil && content.Size() > len(value) {
			t.Errorf("joined %d bytes from %d", content.Size(), len(value))
		}
	})
}

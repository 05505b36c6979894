package deadletter

import (
	"bytes"
	"math"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestMillisAreEncodedAsJavaBigInteger(t *testing.T) {
	for _, millis := range []int64{-1, 0, 127, 128, 255, 256, 1<<39 - 1, 1 << 39, 1_800_000_000_000, math.MaxInt64} {
		b, n := newHeaderBuilder(nil), big.NewInt(max(millis, 0))
		b.addMillis(dueHeader, time.UnixMilli(millis))
		if expected := n.FillBytes(make([]byte, n.BitLen()/8+1)); !bytes.Equal(b.headers[0].Value, expected) {
			t.Errorf("%d is encoded as %x, expected %x", millis, b.headers[0].Value, expected)
		}
	}
}

func TestReusedBuilderHasResultsOfNewOne(t *testing.T) {
	var b headerBuilder
	own := []Header{{"null", nil}, {"empty", []byte{}}}
	for _, failure := range []Failure{{}, {Message: strings.Repeat("m", 3000), Stack: "stack"}, {Type: "type"}} {
		b.reset(own)
		b.addDirectFailure(testOrigin, failure)
		if expected := BuildHeaders(own, testOrigin, failure); !reflect.DeepEqual(b.headers, expected) {
			t.Fatalf("actual headers %q, expected %q", b.headers, expected)
		}
		for _, header := range b.headers[len(own):] {
			if header.Value == nil {
				t.Errorf("header %s is null", header.Key)
			}
		}
	}
}

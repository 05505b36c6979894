package jsoncodec

import (
	"encoding/json"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"
	"weak"
)

func TestLaterDecodingChangesNoEarlierString(t *testing.T) {
	t.Parallel()
	random, codec := rand.New(rand.NewPCG(4, 5)), For[[]string]()
	expected, actual := make([][]string, 2000), make([][]string, 2000)
	for i := range expected {
		for range 1 + random.IntN(8) {
			length := random.IntN(1 + choose(generator{random}, 2, blockBytes+1, maxChunkedBytes+1, 2*chunkBytes))
			expected[i] = append(expected[i], strings.Repeat(string(rune('a'+random.IntN(26))), length))
		}
		data, _ := json.Marshal(expected[i])
		if err := codec.Unmarshal(slices.Clip(data), &actual[i]); err != nil {
			t.Fatal(err)
		}
		clear(data)
	}
	for i := range expected {
		if !slices.Equal(actual[i], expected[i]) {
			t.Fatalf("document %d is %q, expected %q", i, actual[i], expected[i])
		}
	}
}

func TestSpareCapacityOfARepeatedMemberDoesNotRetainTheInput(t *testing.T) {
	t.Parallel()
	data := append(make([]byte, 0, 1<<20), `{"A":["a","b","c"],"A":["d"]}`...)
	weakData := weak.Make(&data[0])
	var kept struct{ A []string }
	err := For[struct{ A []string }]().Unmarshal(data, &kept)
	runtime.GC()
	if err != nil || weakData.Value() != nil || !slices.Equal(kept.A, []string{"d"}) {
		t.Errorf("the input is retained, or %q is not [d]: %v", kept.A, err)
	}
}

func TestShortStringRetainsOneChunk(t *testing.T) {
	t.Parallel()
	data, _ := json.Marshal(slices.Repeat([]string{"0123456789"}, chunkBytes))
	var decoded []string
	if err := For[[]string]().Unmarshal(data, &decoded); err != nil {
		t.Fatal(err)
	}
	first, weakDistant := decoded[0], weak.Make(unsafe.StringData(decoded[chunkBytes/10+1]))
	runtime.GC()
	if weakDistant.Value() != nil || first != "0123456789" {
		t.Errorf("%q retains a string that is more than %d bytes after it", first, chunkBytes)
	}
}

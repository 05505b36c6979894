package listener_test

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"unsafe"
	"weak"

	"github.com/hark-go/hark/listener"
)

func TestDecodedJSONDoesNotRetainItsFetch(t *testing.T) {
	t.Parallel()
	type order struct {
		ID      string
		Labels  map[string]string
		Extra   any
		Raw     json.RawMessage
		Amount  json.Number
		Content []byte
	}
	for _, padding := range []int{0, 100 << 10} {
		fetch := fmt.Appendf(make([]byte, 0, 1<<20), `{"ID":"a","Labels":{"b":"c"},"Extra":{"d":["e"]},"Raw":[1],"Amount":2,"Content":"AQID"}%s`, strings.Repeat(" ", padding))
		weakFetch := weak.Make(&fetch[0])
		kept, err := listener.JSON[order](t.Context(), nil, fetch)
		runtime.GC()
		if err != nil || weakFetch.Value() != nil {
			t.Errorf("with %d bytes of padding the fetch is retained: %v", padding, err)
		}
		assertEqual(t, "the value", fmt.Sprint(kept), "{a map[b:c] map[d:[e]] [91 49 93] 2 [1 2 3]}")
	}
}

func TestDecodedStructDoesNotRetainItsFetch(t *testing.T) {
	t.Parallel()
	type order struct {
		ID     string
		Note   *string
		Pair   [2]string
		Amount json.Number
		Lines  []struct{ Tags []string }
	}
	fetch := fmt.Appendf(make([]byte, 0, 1<<20), `{"ID":"%s","Note":"a","Pair":["b","c"],"Amount":2,"Lines":[{"Tags":["e"]}]}`, strings.Repeat("i", 1000))
	weakFetch := weak.Make(&fetch[0])
	kept, err := listener.JSON[order](t.Context(), nil, fetch)
	runtime.GC()
	if err != nil || weakFetch.Value() != nil {
		t.Fatalf("the fetch is retained: %v", err)
	}
	assertEqual(t, "the value", fmt.Sprint(len(kept.ID), *kept.Note, kept.Pair, kept.Amount, kept.Lines), "1000a[b c]2[{[e]}]")
}

func TestStringOfLargeJSONDoesNotRetainOtherStrings(t *testing.T) {
	t.Parallel()
	decoded, err := listener.JSON[struct{ ID, Body string }](t.Context(), nil, fmt.Appendf(nil, `{"ID":"a","Body":"%s"}`, strings.Repeat("b", 100<<10)))
	id, weakBody := decoded.ID, weak.Make(unsafe.StringData(decoded.Body))
	runtime.GC()
	if err != nil || weakBody.Value() != nil || id != "a" {
		t.Errorf("the ID %q retains the body: %v", id, err)
	}
}

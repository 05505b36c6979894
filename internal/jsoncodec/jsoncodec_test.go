package jsoncodec

import (
	"bytes"
	"encoding/json"
	"flag"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	gojson "github.com/goccy/go-json"
)

var typeCount = flag.Int("types", 1000, "the number of random types that TestRandomTypesAgreeWithStandardLibrary examines")

func TestRandomDocumentsAgreeWithStandardLibrary(t *testing.T) {
	t.Parallel()
	g := generator{rand.New(rand.NewPCG(1, 2))}
	for _, s := range subjects {
		for i := range 1500 {
			data := g.newDocument(s.goType)
			if i%10 == 0 {
				data = append(data, strings.Repeat(" ", maxSharedBytes)...)
			}
			s.compare(t, data)
		}
	}
}

// A failure of goccy/go-json needs no comparison, since encoding/json repeats the call.
func TestRandomTypesAgreeWithStandardLibrary(t *testing.T) {
	t.Parallel()
	decodedCount, encodedCount := 0, 0
	for seed := range *typeCount {
		g := generator{rand.New(rand.NewPCG(uint64(seed), 3))}
		goType := g.newType(1 + seed%3)
		paths := newTypePlan(goType)
		for range 20 {
			data, expected, actual := g.newDocument(goType), reflect.New(goType), reflect.New(goType)
			if input := bytes.Clone(data); paths.canDecode(data) && paths.tryUnmarshal(input, actual.Interface()) {
				clear(input)
				decodedCount++
				if err := json.Unmarshal(data, expected.Interface()); err != nil || !reflect.DeepEqual(actual.Interface(), expected.Interface()) {
					t.Errorf("seed %d: %q into %v:\nactual   %+v\nexpected %+v, %v", seed, data, goType, actual.Elem(), expected.Elem(), err)
					break
				}
			}
			g.fillValue(actual.Elem(), 5)
			v := choose(g, actual, actual.Elem()).Interface()
			subject := v
			if paths.encodesByAddress { // as Append passes it
				subject = actual.Interface()
			}
			var encoded []byte
			if paths.encodes {
				describeFailure(func() (err error) { encoded, err = gojson.Marshal(subject); return err })
			}
			if encoded != nil {
				encodedCount++
				if !assertSameEncoding(t, v, func() ([]byte, error) { return encoded, nil }) {
					break
				}
			}
		}
	}
	if decodedCount < 2**typeCount || encodedCount < 2**typeCount {
		t.Errorf("only %d decodings and %d encodings took the fast path", decodedCount, encodedCount)
	}
}

func TestDeepNestingAgreesWithStandardLibrary(t *testing.T) {
	t.Parallel()
	for _, depth := range []int{9_999, 10_000, 10_001, 1_000_000} {
		arrays := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		objects := strings.Repeat(`{"A":`, depth) + "null" + strings.Repeat("}", depth)
		for _, s := range []subject{newSubject[any](), newSubject[recursive](), newSubject[methods](), newSubject[struct{}]()} {
			for _, document := range []string{arrays, objects, `{"K":` + arrays + "}", `{"unknown":` + objects + "}", arrays[:depth]} {
				s.compare(t, []byte(document))
			}
		}
	}
}

func TestCyclicValueIsAnError(t *testing.T) {
	t.Parallel()
	pointerCycle, mapCycle := &recursive{}, &recursive{C: map[string]recursive{}}
	pointerCycle.A, mapCycle.C["self"] = pointerCycle, *mapCycle
	for _, v := range []*recursive{pointerCycle, mapCycle} {
		assertSameEncoding(t, v, func() ([]byte, error) { return For[*recursive]().Marshal(v) })
	}
}

func TestFastPathsOfTypes(t *testing.T) {
	t.Parallel()
	type order struct {
		ID      string    `json:"id"`
		Created time.Time `json:"created,omitzero"`
		Lines   []Promoted
		Labels  map[string]string
		Note    *string
	}
	both, neither := fastPaths{decodes: true, encodes: true}, fastPaths{}
	for _, c := range []struct {
		subject
		expected fastPaths
	}{
		{newSubject[order](), both}, {newSubject[*order](), both}, {newSubject[recursive](), both},
		{newSubject[containers](), fastPaths{decodes: true, encodes: true, hasBytes: true}},
		{newSubject[methods](), both},
		{newSubject[quoted](), fastPaths{encodes: true}},
		{newSubject[dynamic](), fastPaths{decodes: true}},
		{newSubject[[]float32](), fastPaths{encodes: true}},
		{newSubject[struct{ AB, Ab int }](), fastPaths{encodes: true}},
		{newSubject[struct{ *hidden }](), neither},
		{newSubject[map[bool]int](), neither},
		{newSubject[struct{ A chan int }](), neither},
	} {
		if c.paths != c.expected {
			t.Errorf("%v: %+v, expected %+v", c.goType, c.paths, c.expected)
		}
	}
}

func FuzzAgreesWithStandardLibrary(f *testing.F) {
	g := generator{rand.New(rand.NewPCG(4, 5))}
	for i, s := range subjects {
		for range 8 {
			f.Add(uint8(i), g.newDocument(s.goType))
		}
	}
	f.Fuzz(func(t *testing.T, index uint8, data []byte) { subjects[int(index)%len(subjects)].compare(t, data) })
}

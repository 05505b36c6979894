// Package jsoncodec reads and writes JSON with the results and the errors of
// encoding/json, at the speed of goccy/go-json.
//
//	codec := jsoncodec.For[Order]()
//	var order Order
//	err := codec.Unmarshal(data, &order)
//
// goccy/go-json gets only the types that it is known to treat as encoding/json
// does, and only its successes are used. After an error or a panic, encoding/json
// repeats the call, so a type's own methods may be called twice for one value.
package jsoncodec

import (
	"encoding/json"
	"reflect"
	"sync"

	gojson "github.com/goccy/go-json"
)

// maxSharedBytes is the size of the largest input whose strings share one copy of it,
// if its type has no stringLayout. That saves an allocation for each string, and bounds
// what one string retains.
const maxSharedBytes = 2 << 10

// Codec reads and writes values of type T. It is safe for concurrent use. [For] makes one.
type Codec[T any] struct{ *typePlan }

// typePlan is how the values of one type are read and written. Only writers changes.
type typePlan struct {
	fastPaths

	strings          *stringLayout // may be nil
	encodesByAddress bool          // the type is a struct, and a pointer to one has the same encoding
	writers          sync.Pool     // of *appendWriter
}

func newTypePlan(t reflect.Type) *typePlan {
	return &typePlan{
		fastPaths:        findFastPaths(t),
		strings:          newStringLayout(t),
		encodesByAddress: t.Kind() == reflect.Struct && !hasAddressedMarshaler(t),
	}
}

var plansByType sync.Map // reflect.Type to *typePlan

// For returns the codec of T.
func For[T any]() Codec[T] {
	t := reflect.TypeFor[T]()
	plan, ok := plansByType.Load(t)
	if !ok {
		plan, _ = plansByType.LoadOrStore(t, newTypePlan(t))
	}
	return Codec[T]{plan.(*typePlan)}
}

// Unmarshal is json.Unmarshal into *v, which must be zero. The result refers to no
// memory of data, unless an UnmarshalJSON or UnmarshalText method keeps its argument.
func (c Codec[T]) Unmarshal(data []byte, v *T) error {
	if c.canDecode(data) {
		if c.tryUnmarshal(data, v) {
			return nil
		}
		var zero T
		*v = zero
	}
	return json.Unmarshal(data, v)
}

var shareStrings = []gojson.DecodeOptionFunc{gojson.DecodeNoCopyString()}

// tryUnmarshal reports whether goccy/go-json decoded data into the pointer v.
func (p *typePlan) tryUnmarshal(data []byte, v any) (isDecoded bool) {
	defer func() { _ = recover() }() // encoding/json repeats the panic of a type's own method
	if p.strings != nil {
		if gojson.UnmarshalWithOption(data, v, shareStrings...) != nil {
			return false
		}
		detachValue(p.strings, reflect.ValueOf(v).UnsafePointer(), data)
		return true
	}
	if len(data) > maxSharedBytes {
		return gojson.Unmarshal(data, v) == nil
	}
	owned := make([]byte, len(data))
	copy(owned, data)
	return gojson.UnmarshalWithOption(owned, v, shareStrings...) == nil
}

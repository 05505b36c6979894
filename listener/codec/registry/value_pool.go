package registry

import (
	"encoding"
	"reflect"
	"slices"
	"sync"
	"time"
)

// valuePool lends addressable values, so that passing one to the Avro library allocates
// nothing. It is safe for concurrent use.
type valuePool[T any] struct {
	values     sync.Pool // of *T, each zero
	isReusable bool      // no method may have kept an address within a value
}

func newValuePool[T any]() *valuePool[T] {
	return &valuePool[T]{values: sync.Pool{New: func() any { return new(T) }}, isReusable: !containsInline(reflect.TypeFor[T](), mayKeepAddress)}
}

// takeValue returns a pointer to a zero T.
func (p *valuePool[T]) takeValue() *T { return p.values.Get().(*T) }

// releaseValue ends the caller's use of v.
func (p *valuePool[T]) releaseValue(v *T) {
	if p.isReusable {
		var zero T
		*v = zero
		p.values.Put(v)
	}
}

// mayKeepAddress reports whether t has an UnmarshalText method that may refer to its receiver's memory.
func mayKeepAddress(t reflect.Type) bool {
	return t != reflect.TypeFor[time.Time]() && reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// containsInline reports whether t, or the type of a value stored within a t, matches.
func containsInline(t reflect.Type, matches func(reflect.Type) bool) bool {
	switch {
	case matches(t):
		return true
	case t.Kind() == reflect.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return containsInline(f.Type, matches) })
	}
	return t.Kind() == reflect.Array && containsInline(t.Elem(), matches)
}

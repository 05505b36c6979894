package jsoncodec

import (
	"encoding/json"

	gojson "github.com/goccy/go-json"
)

// Marshal is json.Marshal.
func (c Codec[T]) Marshal(v T) ([]byte, error) {
	if c.encodes {
		if data := tryMarshal(&v); data != nil {
			return data, nil
		}
	}
	return json.Marshal(v)
}

// tryMarshal returns nil unless goccy/go-json encoded *v.
func tryMarshal[T any](v *T) []byte {
	defer func() { _ = recover() }() // encoding/json repeats the panic of a type's own method
	data, _ := gojson.MarshalOf(*v)
	return data
}

// Append appends the result of json.Marshal to dst, and returns dst itself with an error.
// For most structs and pointers to them it allocates nothing if dst has the capacity.
func (c Codec[T]) Append(dst []byte, v T) ([]byte, error) {
	if c.encodes {
		if extended := c.tryAppend(dst, &v); extended != nil {
			return extended, nil
		}
	}
	data, err := json.Marshal(v)
	return append(dst, data...), err
}

// appendWriter is the output of goccy/go-json for one call of Append at a time.
type appendWriter[T any] struct {
	data  []byte
	value T // so that passing it as an interface allocates nothing
}

// Write takes a whole value and the newline after it.
func (w *appendWriter[T]) Write(line []byte) (int, error) {
	w.data = append(w.data, line[:len(line)-1]...)
	return len(line), nil
}

// tryAppend returns nil unless goccy/go-json encoded *v.
func (c Codec[T]) tryAppend(dst []byte, v *T) (extended []byte) {
	defer func() { _ = recover() }() // encoding/json repeats the panic of a type's own method
	w, isReused := c.writers.Get().(*appendWriter[T])
	if !isReused {
		w = new(appendWriter[T])
	}
	w.data, w.value = dst, *v
	var subject any = &w.value
	if !c.encodesByAddress {
		subject = *v
	}
	if gojson.NewEncoder(w).Encode(subject) == nil {
		extended = w.data
	}
	*w = appendWriter[T]{}
	c.writers.Put(w)
	return extended
}

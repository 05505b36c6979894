package jsoncodec

import (
	"reflect"
	"slices"
	"unsafe"
)

// stringLayout locates the strings that decoding may store in a value of one type,
// except those that a type's own method stores. It is immutable.
type stringLayout struct {
	valueSize     uintptr
	stringOffsets []uintptr
	nested        []nestedValues
}

// nestedValues is an array, a slice or a pointer whose elements may have strings.
type nestedValues struct {
	goType  reflect.Type
	kind    reflect.Kind // of goType
	offset  uintptr
	element *stringLayout
}

// newStringLayout returns nil if t contains a map or an interface, whose strings cannot be replaced.
func newStringLayout(t reflect.Type) *stringLayout {
	if slices.ContainsFunc(listTypes(t, isUnmarshaler, nil), isMapOrInterface) {
		return nil
	}
	return layoutBuilder{}.buildLayout(t)
}

func isMapOrInterface(t reflect.Type) bool {
	return (t.Kind() == reflect.Map || t.Kind() == reflect.Interface) && !isUnmarshaler(t)
}

// layoutBuilder has the layouts that have been begun, so that a recursive type refers to its own.
// The entry of a type that is known to have no strings is nil.
type layoutBuilder map[reflect.Type]*stringLayout

func (b layoutBuilder) buildLayout(t reflect.Type) *stringLayout {
	layout := &stringLayout{valueSize: t.Size()}
	b[t] = layout
	b.addValue(layout, t, 0)
	if len(layout.stringOffsets) == 0 && len(layout.nested) == 0 {
		b[t] = nil
	}
	return layout
}

// addValue adds to layout the strings of a value of type t at offset.
func (b layoutBuilder) addValue(layout *stringLayout, t reflect.Type, offset uintptr) {
	if isUnmarshaler(t) {
		return
	}
	switch t.Kind() {
	case reflect.String:
		layout.stringOffsets = append(layout.stringOffsets, offset)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.IsExported() || f.Anonymous {
				b.addValue(layout, f.Type, offset+f.Offset)
			}
		}
	case reflect.Array, reflect.Slice, reflect.Pointer:
		if _, isBegun := b[t.Elem()]; !isBegun {
			b.buildLayout(t.Elem())
		}
		if element := b[t.Elem()]; element != nil {
			layout.nested = append(layout.nested, nestedValues{t, t.Kind(), offset, element})
		}
	}
}

// findElements returns the first element and the count of n in the value at parent. Those of a slice
// include its spare capacity, in which a repeated JSON member leaves the elements of an earlier one.
func (n *nestedValues) findElements(parent unsafe.Pointer) (first unsafe.Pointer, count int) {
	field := unsafe.Add(parent, n.offset)
	switch n.kind {
	case reflect.Array:
		return field, n.goType.Len()
	case reflect.Slice:
		elements := *(*[]struct{})(field)
		return unsafe.Pointer(unsafe.SliceData(elements)), cap(elements)
	}
	if first = *(*unsafe.Pointer)(field); first == nil {
		return nil, 0
	}
	return first, 1
}

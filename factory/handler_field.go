package factory

import (
	"reflect"
	"slices"

	"github.com/hark-go/hark/listener"
)

var handlerType = reflect.TypeFor[listener.Handler]()

// handlerField is a struct field that has a handler type or a listener's tags.
type handlerField struct {
	path  string // such as "Orders.Post"; embedded structs add no element
	tag   reflect.StructTag
	value reflect.Value
}

// findHandlerFields returns the handler fields of the struct v and of the structs
// nested in it, in declaration order, with prefix before each path. A struct whose
// type is in ancestors is skipped, so that recursive types terminate.
func findHandlerFields(v reflect.Value, prefix string, ancestors []reflect.Type) (fields []handlerField) {
	ancestors = append(ancestors, v.Type())
	for field, value := range v.Fields() {
		path := prefix + field.Name
		inner := field.Type
		if inner.Kind() == reflect.Pointer && (field.Anonymous || declaresListeners(inner.Elem())) {
			inner = inner.Elem()
		}
		switch {
		case field.Type.Implements(handlerType), hasListenerTag(field):
			fields = append(fields, handlerField{path, field.Tag, value})
		case inner.Kind() == reflect.Struct && !slices.Contains(ancestors, inner):
			value = reflect.Indirect(value)
			if !value.IsValid() {
				value = reflect.Zero(inner)
			}
			if field.Anonymous {
				fields = append(fields, findHandlerFields(value, prefix, ancestors)...)
			} else if field.IsExported() {
				fields = append(fields, findHandlerFields(value, path+".", ancestors)...)
			}
		}
	}
	return fields
}

// declaresListeners reports whether t is a struct with a listener's tags. A pointer
// to any other struct is a dependency, and is not searched.
func declaresListeners(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(t), hasListenerTag)
}

func hasListenerTag(field reflect.StructField) bool {
	return field.Tag.Get("share") != "" || field.Tag.Get("topics") != "" || field.Tag.Get("group") != "" && field.Type.Kind() == reflect.Func
}

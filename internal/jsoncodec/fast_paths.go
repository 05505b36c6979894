package jsoncodec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	gojson "github.com/goccy/go-json"
)

// fastPaths says which work on a type may go through goccy/go-json.
type fastPaths struct {
	decodes bool
	encodes bool

	// hasBytes means that the type has a []byte. goccy/go-json does not reset one for a
	// duplicate member that is null, so it may decode only input without a null.
	hasBytes bool
}

// findFastPaths examines t and every type in it for the features that
// goccy/go-json treats differently from encoding/json.
func findFastPaths(t reflect.Type) fastPaths {
	decoded, encoded := listTypes(t, isUnmarshaler, nil), listTypes(t, isMarshaler, nil)
	return fastPaths{
		decodes:  !slices.ContainsFunc(decoded, decodesDifferently),
		encodes:  !slices.ContainsFunc(encoded, encodesDifferently),
		hasBytes: slices.ContainsFunc(decoded, isBytes),
	}
}

func (p fastPaths) canDecode(data []byte) bool {
	return p.decodes && (!p.hasBytes || !bytes.Contains(data, []byte("null")))
}

// listTypes appends t and the types in it to found, each once. It does not look
// into a type for which isOpaque is true.
func listTypes(t reflect.Type, isOpaque func(reflect.Type) bool, found []reflect.Type) []reflect.Type {
	if slices.Contains(found, t) {
		return found
	}
	found = append(found, t)
	if isOpaque(t) {
		return found
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return listTypes(t.Elem(), isOpaque, found)
	case reflect.Struct:
		for _, f := range listFields(t, nil) {
			found = listTypes(f.Type, isOpaque, found)
		}
	}
	return found
}

func implements[I any](t reflect.Type) bool { return t.Implements(reflect.TypeFor[I]()) }

func isUnmarshaler(t reflect.Type) bool {
	return implements[json.Unmarshaler](reflect.PointerTo(t)) || implements[encoding.TextUnmarshaler](reflect.PointerTo(t))
}

func isMarshaler(t reflect.Type) bool {
	return t.Kind() != reflect.Interface && (implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t))
}

// marshalsByAddress reports whether t has a marshaling method that only an addressable value has.
func marshalsByAddress(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return implements[json.Marshaler](pointer) && !implements[json.Marshaler](t) ||
		implements[encoding.TextMarshaler](pointer) && !implements[encoding.TextMarshaler](t)
}

// hasAddressedMarshaler reports whether t or a type in it marshalsByAddress.
func hasAddressedMarshaler(t reflect.Type) bool {
	return slices.ContainsFunc(listTypes(t, isMarshaler, nil), marshalsByAddress)
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !isUnmarshaler(t)
}

// decodesDifferently reports whether the libraries may decode t differently, the types in it aside.
func decodesDifferently(t reflect.Type) bool {
	switch {
	case hasForeignMethod(t):
		return true
	case isUnmarshaler(t):
		return t.Name() == "" // encoding/json may ignore the methods of an unnamed struct
	case embedsAny(t, isUnmarshaler):
		return true
	case t.Kind() == reflect.Float32: // goccy/go-json rounds it twice
		return true
	case t.Kind() == reflect.Interface:
		return t.NumMethod() > 0
	case t.Kind() == reflect.Struct && (hasAmbiguousNames(t) || slices.ContainsFunc(listFields(t, nil), hasStringOption)):
		return true
	}
	return !isPlain(t)
}

// encodesDifferently reports whether the libraries may encode t differently, the types in it aside.
func encodesDifferently(t reflect.Type) bool {
	switch {
	case hasForeignMethod(t), t.Kind() == reflect.Interface: // an interface may hold any type
		return true
	case isMarshaler(t):
		return false
	case embedsAny(t, isMarshaler), embedsAny(t, marshalsByAddress):
		return true
	case t.Kind() == reflect.Array: // goccy/go-json takes its elements as addressable
		return hasAddressedMarshaler(t)
	}
	return !isPlain(t)
}

// embedsAny reports whether t is a struct that embeds a type for which hasMethod is true.
// Where the method is ambiguous, goccy/go-json calls it and encoding/json does not.
func embedsAny(t reflect.Type, hasMethod func(reflect.Type) bool) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(listFields(t, nil), func(f reflect.StructField) bool {
		return f.Anonymous && (hasMethod(f.Type) || hasMethod(dereferenceType(f.Type)))
	})
}

// hasStringOption reports whether f is tagged ",string", under which goccy/go-json accepts more.
func hasStringOption(f reflect.StructField) bool {
	return slices.Contains(strings.Split(f.Tag.Get("json"), ",")[1:], "string")
}

// isPlain reports whether t has none of the features that differ in both directions.
func isPlain(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return false
	case reflect.Pointer:
		return t.Name() == "" && t.Elem().Kind() != reflect.Pointer
	case reflect.Map:
		key := reflect.Zero(t.Key())
		return (key.Kind() == reflect.String || key.CanInt() || key.CanUint()) && !hasTextMethod(t.Key())
	case reflect.Struct:
		return hasPlainEmbedding(t)
	}
	return true
}

// hasPlainEmbedding reports whether the struct t embeds no type twice and no
// pointer to an unexported type, at any depth.
func hasPlainEmbedding(t reflect.Type) bool {
	var embedded []reflect.Type
	for _, f := range listFields(t, nil) {
		if !f.Anonymous {
			continue
		}
		if slices.Contains(embedded, dereferenceType(f.Type)) || !f.IsExported() && f.Type.Kind() == reflect.Pointer {
			return false
		}
		embedded = append(embedded, dereferenceType(f.Type))
	}
	return true
}

func dereferenceType(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func hasTextMethod(t reflect.Type) bool {
	return implements[encoding.TextMarshaler](reflect.PointerTo(t)) || implements[encoding.TextUnmarshaler](reflect.PointerTo(t))
}

// hasForeignMethod reports whether t has a method that only goccy/go-json may call.
func hasForeignMethod(t reflect.Type) bool {
	t = reflect.PointerTo(dereferenceType(t))
	_, marshalsTo := t.MethodByName("MarshalJSONTo")
	_, unmarshalsFrom := t.MethodByName("UnmarshalJSONFrom")
	return marshalsTo || unmarshalsFrom || implements[gojson.MarshalerContext](t) || implements[gojson.UnmarshalerContext](t)
}

// hasAmbiguousNames reports whether two fields of the struct t have names that
// differ only in letter case.
func hasAmbiguousNames(t reflect.Type) bool {
	var names []string
	for _, f := range listFields(t, nil) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		} else {
			names = append(names, f.Name)
		}
	}
	return slices.ContainsFunc(names, func(a string) bool {
		return slices.ContainsFunc(names, func(b string) bool { return a != b && strings.EqualFold(a, b) })
	})
}

// listFields returns the fields of the struct t that JSON may reach, and those of
// its embedded structs. enclosing are the structs that embed t.
func listFields(t reflect.Type, enclosing []reflect.Type) (fields []reflect.StructField) {
	if slices.Contains(enclosing, t) {
		return nil
	}
	for f := range t.Fields() {
		switch embedded := dereferenceType(f.Type); {
		case f.Tag.Get("json") == "-":
		case f.Anonymous && embedded.Kind() == reflect.Struct:
			fields = append(append(fields, f), listFields(embedded, append(enclosing, t))...)
		case f.IsExported():
			fields = append(fields, f)
		}
	}
	return fields
}

package listener

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/hark-go/hark/internal/jsoncodec"
	"github.com/hark-go/hark/internal/redact"
)

var utf8ByteOrderMark = []byte("\ufeff")

// JSON is the [Decoder] for every type but []byte and string, unless [Decode]
// gives another. It follows encoding/json, and skips a UTF-8 byte order mark.
//
// Two inputs that would leave the value zero are errors: null, unless T can hold
// it, as a pointer, a map, a slice or an interface can; and an object with
// members of which none is a field of the struct.
func JSON[T any](_ context.Context, _ *Raw, data []byte) (T, error) {
	var v T
	err := decodeJSON(jsoncodec.For[T](), data, &v)
	return v, err
}

// decodeJSON is [JSON] into *v, which must be zero.
func decodeJSON[T any](codec jsoncodec.Codec[T], data []byte, v *T) error {
	data = bytes.TrimPrefix(data, utf8ByteOrderMark)
	if err := codec.Unmarshal(data, v); err != nil {
		return redact.Errorf(err, "%s", summarizeJSONError(err))
	}
	target := reflect.ValueOf(v).Elem()
	for target.Kind() == reflect.Pointer && !target.IsNil() {
		target = target.Elem()
	}
	if !isZero(target) {
		return nil
	}
	return redact.Safe(checkZeroJSON(target, bytes.TrimSpace(data)))
}

// isZero is v.IsZero, which costs several times as much for a struct that is not zero.
func isZero(v reflect.Value) bool {
	if v.Kind() != reflect.Struct {
		return v.IsZero()
	}
	for i := range v.NumField() {
		if !isZero(v.Field(i)) {
			return false
		}
	}
	return true
}

// summarizeJSONError describes an error of json.Unmarshal without quoting its input.
func summarizeJSONError(err error) string {
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Sprintf("invalid JSON at byte %d", syntaxErr.Offset)
	}
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Sprintf("the JSON value at byte %d does not fit %v", typeErr.Offset, typeErr.Type)
	}
	return fmt.Sprintf("an unmarshaler returned %T", err)
}

// checkZeroJSON returns an error if data, which is valid JSON that left the
// addressable target zero, does not represent that zero value.
func checkZeroJSON(target reflect.Value, data []byte) error {
	switch data[0] {
	case 'n':
		// Types such as decimal.NullDecimal hold null without being nilable.
		if encoded, _ := json.Marshal(target.Addr().Interface()); !isNilable(target.Kind()) && string(encoded) != "null" {
			return fmt.Errorf("the JSON value is null, which %v cannot hold: use a pointer to accept it", target.Type())
		}
	case '{':
		if _, custom := target.Addr().Interface().(json.Unmarshaler); custom || target.Kind() != reflect.Struct || target.NumField() == 0 {
			return nil
		}
		var members map[string]json.RawMessage
		if err := json.Unmarshal(data, &members); err != nil || len(members) == 0 {
			return err
		}
		for name := range members {
			if hasJSONField(target.Type(), name) {
				return nil
			}
		}
		return fmt.Errorf("none of the JSON object's %d members is a field of %v", len(members), target.Type())
	}
	return nil
}

func isNilable(kind reflect.Kind) bool {
	return kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice || kind == reflect.Interface
}

// hasJSONField reports whether a member with this name is a field of structType.
// It decodes a probe, so that encoding/json applies its own rules for tags,
// letter case and embedding: only an unknown member fails the strict decoder alone.
func hasJSONField(structType reflect.Type, name string) bool {
	probe, _ := json.Marshal(map[string]*struct{}{name: nil})
	strict := json.NewDecoder(bytes.NewReader(probe))
	strict.DisallowUnknownFields()
	scratch := reflect.New(structType).Interface()
	return strict.Decode(scratch) == nil || json.Unmarshal(probe, scratch) != nil
}

package jsoncodec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

// verbatim keeps the bytes that it is given. It fails for some, and panics for others.
type verbatim struct{ Text string }

func (v *verbatim) UnmarshalJSON(data []byte) error {
	switch v.Text += string(data); string(data) {
	case "false":
		return errors.New("false is invalid")
	case "-1":
		panic("-1 is invalid")
	}
	return nil
}

func (v verbatim) MarshalJSON() ([]byte, error) {
	if v.Text == "true" {
		panic("true is invalid")
	}
	return []byte(v.Text), nil
}

// upperText has text methods.
type upperText string

func (u *upperText) UnmarshalText(text []byte) error {
	if string(text) == "a" {
		return errors.New("a is invalid")
	}
	*u = upperText("<" + strings.ToUpper(string(text)))
	return nil
}

func (u upperText) MarshalText() ([]byte, error) { return []byte(u + ">"), nil }

// addressedJSON and addressedText have methods that are called only for an addressable value.
type (
	addressedJSON struct{ A int }
	addressedText int
)

func (*addressedJSON) MarshalJSON() ([]byte, error) { return []byte(` [ "<addressed>" ] `), nil }
func (*addressedText) MarshalText() ([]byte, error) { return []byte("addressed"), nil }

// appendedText has an AppendText that disagrees with its MarshalText.
type appendedText int

func (appendedText) MarshalText() ([]byte, error)        { return []byte("marshaled"), nil }
func (appendedText) AppendText(b []byte) ([]byte, error) { return append(b, "appended"...), nil }

// evenZero has its own zero for omitzero.
type evenZero int

func (e evenZero) IsZero() bool { return e%2 == 0 }

// textByte is a byte that makes a slice an array instead of base64.
type textByte uint8

func (b textByte) MarshalText() ([]byte, error) { return fmt.Append(nil, uint8(b)), nil }

// nilableJSON is a map with methods, which are called when it is nil too.
type nilableJSON map[string]int

func (n nilableJSON) MarshalJSON() ([]byte, error) { return fmt.Append(nil, len(n)), nil }

type (
	namedString string
	namedBytes  []byte
)

type scalars struct {
	A string
	B int64
	C float64 `json:"c,omitempty"`
	D bool
	K uint8  `json:"k"`
	S []byte `json:"s"`
	N json.Number
	X int `json:"-"`
}

type quoted struct {
	A string  `json:",string"`
	B int64   `json:",string"`
	C float64 `json:",string"`
	D bool    `json:",string"`
	K *uint8  `json:",string"`
}

type containers struct {
	A []scalars
	B map[string]*scalars
	C [2]int
	D map[int8][]string
	K *[]float64
	S struct{ A, B *string }
}

type methods struct {
	A verbatim
	B *verbatim
	C upperText
	D time.Time `json:",omitzero"`
	K json.RawMessage
	S *big.Int
	N netip.Addr
}

// Promoted is embedded through a pointer, so it is exported.
type Promoted struct {
	A int
	B string `json:"C"`
	D bool
}

type hidden struct {
	C, D, K int
}

type embedding struct {
	*Promoted
	hidden
	A []int
}

type recursive struct {
	A *recursive
	B []recursive
	C map[string]recursive
	D int
}

// tree is recursive, and has a stringLayout.
type tree struct {
	A *tree
	B []tree
	C [2]namedString
	D []*string
	*Promoted
}

type dynamic struct {
	A any
	B []any
	C map[string]any
}

// ambiguous has no JSON methods, since both embedded types have them.
type ambiguous struct {
	verbatim
	json.RawMessage
}

// subject is a type under test.
type subject struct {
	goType  reflect.Type
	paths   fastPaths
	compare func(t *testing.T, data []byte)
}

func newSubject[T any]() subject {
	codec := For[T]()
	return subject{reflect.TypeFor[T](), codec.fastPaths, func(t *testing.T, data []byte) {
		t.Helper()
		var expected, actual T
		input := bytes.Clone(data)
		expectedErr := describeFailure(func() error { return json.Unmarshal(data, &expected) })
		actualErr := describeFailure(func() error { return codec.Unmarshal(input, &actual) })
		clear(input)
		if actualErr != expectedErr || !reflect.DeepEqual(actual, expected) {
			t.Fatalf("%.300q into %T:\nactual   %+v, %s\nexpected %+v, %s", data, actual, actual, actualErr, expected, expectedErr)
		}
		assertSameEncoding(t, expected, func() ([]byte, error) { return codec.Marshal(actual) })
		assertSameEncoding(t, expected, func() ([]byte, error) {
			data, err := codec.Append([]byte("prefix"), actual)
			return data[len("prefix"):], err
		})
	}}
}

var subjects = []subject{
	newSubject[scalars](), newSubject[*scalars](), newSubject[quoted](), newSubject[containers](), newSubject[methods](),
	newSubject[embedding](), newSubject[recursive](), newSubject[tree](), newSubject[dynamic](), newSubject[any](), newSubject[[]int](),
	newSubject[map[string]string](), newSubject[map[uint16]float64](), newSubject[string](), newSubject[float64](),
	newSubject[float32](), newSubject[uint64](), newSubject[verbatim](), newSubject[*time.Time](), newSubject[json.RawMessage](),
	newSubject[upperText](), newSubject[addressedJSON](), newSubject[struct{ A *addressedJSON }](), newSubject[[1]*int](),
	newSubject[struct{ A addressedJSON }](), newSubject[ambiguous](), newSubject[[][2]*struct{ A, B string }](),
}

// describeFailure returns the type, text and offset of call's error, or its panic.
func describeFailure(call func() error) (description string) {
	defer func() {
		if value := recover(); value != nil {
			description = fmt.Sprint("panic: ", value)
		}
	}()
	err := call()
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		description = fmt.Sprint(" at ", syntaxErr.Offset)
	}
	return fmt.Sprintf("%T: %v%s", err, err, description)
}

func assertSameEncoding(t *testing.T, v any, marshal func() ([]byte, error)) (isSame bool) {
	t.Helper()
	var expected, actual []byte
	expectedErr := describeFailure(func() (err error) { expected, err = json.Marshal(v); return err })
	actualErr := describeFailure(func() (err error) { actual, err = marshal(); return err })
	if actualErr != expectedErr || !bytes.Equal(actual, expected) {
		t.Errorf("encoding a %T:\nactual   %.400s, %s\nexpected %.400s, %s", v, actual, actualErr, expected, expectedErr)
		return false
	}
	return true
}

package jsoncodec

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"time"
)

var (
	// U+212A and U+017F fold to k and s.
	memberNames = []string{
		"A", "B", "C", "D", "K", "S", "N", "a", "b", "c", "d", "k", "s", "X", "-", "", "\u212a", "\u017f", `\u0041`, `\u212a`, "é", "É", "a_", "A\xff",
		"1", "-1", "+1", "01", "-0", " 1", "1 ", "1.0", "1e1", "300", `\u0031`, "null", "Promoted", "hidden",
	}
	numberLiterals = []string{
		"0", "-0", "1", "-1", "7", "127", "128", "255", "256", "-129", "65536", "1.0", "1.5", "-0.0", "1e2", "1E+2", "1e-7", "1e21", "1e400", "1e-400",
		"9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809", "18446744073709551615", "18446744073709551616",
		"36893488147419103233", "9007199254740993", "2.2250738585072011e-308", "4.9e-324", "1.7976931348623159e308", "7.038531e-26", "3.4028235e38",
		"0.1000000000000000055511151231257827021181583404541015625",
	}
	invalidLiterals = []string{"01", "+1", "1.", ".5", "1e", "-", "0x10", "1_0", "NaN", "Infinity", "tru", "nul", "True", "", " 1", "1 ", "1\x00"}
	stringContents  = []string{
		"", "a", "text", "<a&b>", "é\u2028😀", `\"\\\/\b\f\n\r\t`, `\u0000`, `\ud83d\ude00`, `\ud83d`, `\ude00\ud83d`, `\ud83d\u0041`, "\x7f",
		"\xff", "\xe2\x82", "\xed\xa0\x80", "\xc0\x80", "\xf4\x90\x80\x80", "\ufffd", "null", "true", "false", `\"a\"`, `\"a`, `\"\\ud83d\"`, `\"a\" `,
		"AQID", "AQI=", "AQI", `AQ\nID`, "AQ==AQ==", "2026-01-02T03:04:05Z", "2026-01-02T03:04:05.5+01:00", `2026-01-02T03:04:05\u005a`, "127.0.0.1",
		strings.Repeat("long text ", 20), strings.Repeat("é", 70) + `\n`,
	}
	leafTypes = []reflect.Type{
		reflect.TypeFor[string](), reflect.TypeFor[bool](), reflect.TypeFor[int](), reflect.TypeFor[int8](), reflect.TypeFor[uint8](),
		reflect.TypeFor[uint64](), reflect.TypeFor[uintptr](), reflect.TypeFor[float32](), reflect.TypeFor[float64](), reflect.TypeFor[any](),
		reflect.TypeFor[[]byte](), reflect.TypeFor[namedBytes](), reflect.TypeFor[namedString](), reflect.TypeFor[json.Number](),
		reflect.TypeFor[json.RawMessage](), reflect.TypeFor[time.Time](), reflect.TypeFor[time.Duration](), reflect.TypeFor[netip.Addr](),
		reflect.TypeFor[big.Int](), reflect.TypeFor[verbatim](), reflect.TypeFor[upperText](), reflect.TypeFor[addressedJSON](),
		reflect.TypeFor[addressedText](), reflect.TypeFor[appendedText](), reflect.TypeFor[evenZero](), reflect.TypeFor[textByte](),
		reflect.TypeFor[nilableJSON](), reflect.TypeFor[recursive](), reflect.TypeFor[embedding](), reflect.TypeFor[struct{}](),
		reflect.TypeFor[struct{ time.Time }](), reflect.TypeFor[struct{ *Promoted }](), reflect.TypeFor[struct{ verbatim }](),
		reflect.TypeFor[struct {
			hidden `json:"a"`
		}](), reflect.TypeFor[struct{ namedString }](),
	}
	keyTypes = []reflect.Type{
		reflect.TypeFor[string](), reflect.TypeFor[string](), reflect.TypeFor[namedString](), reflect.TypeFor[int](), reflect.TypeFor[uint8](),
		reflect.TypeFor[upperText](), reflect.TypeFor[json.Number](), reflect.TypeFor[bool](),
	}
)

// generator makes random types, values and documents.
type generator struct{ *rand.Rand }

func choose[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) newType(depth int) reflect.Type {
	if depth == 0 {
		return choose(g, leafTypes...)
	}
	element := g.newType(g.IntN(depth))
	switch g.IntN(9) {
	case 0:
		return reflect.PointerTo(element)
	case 1:
		return reflect.SliceOf(element)
	case 2:
		return reflect.ArrayOf(g.IntN(3), element)
	case 3:
		return reflect.MapOf(choose(g, keyTypes...), element)
	}
	var fields []reflect.StructField
	for _, name := range []string{"A", "B", "K", "S"}[:1+g.IntN(4)] {
		tag := choose(g, "", "", "", "", "", "", "a", "B", "é", "-", "a'") + choose(g, "", "", "", ",", ",omitempty", ",omitzero", ",string", ",omitempty,string")
		field := reflect.StructField{Name: name, Type: element, Tag: reflect.StructTag("json:" + strconv.Quote(tag))}
		if field.Anonymous = element.Kind() == reflect.Struct && reflect.PointerTo(element).NumMethod() == 0 && g.IntN(2) == 0; !field.Anonymous && g.IntN(4) == 0 {
			field.Type = reflect.PointerTo(element)
		}
		fields, element = append(fields, field), g.newType(g.IntN(depth))
	}
	return reflect.StructOf(fields)
}

// fillValue sets v and what is in it, also to values that no document decodes to.
func (g generator) fillValue(v reflect.Value, depth int) {
	switch {
	case depth == 0 || g.IntN(5) == 0:
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			g.fillValue(field, depth-1)
		}
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[json.RawMessage]():
		v.SetBytes(g.newDocument(reflect.TypeFor[any]()))
	case v.Kind() == reflect.String:
		v.SetString(choose(g, choose(g, stringContents...), choose(g, numberLiterals...), choose(g, invalidLiterals...), "\x00\x1f\b\f\""))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(g.Uint64()) >> g.IntN(64))
	case v.CanUint():
		v.SetUint(g.Uint64() >> g.IntN(64))
	case v.CanFloat():
		v.SetFloat(choose(g, math.Float64frombits(g.Uint64()), float64(g.IntN(1e6))/100, g.NormFloat64(), math.Pow10(g.IntN(60)-30), math.Copysign(0, -1), math.Inf(1)))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		g.fillValue(v.Elem(), depth-1)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range g.IntN(4) {
			key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			g.fillValue(key, 1)
			g.fillValue(element, depth-1)
			v.SetMapIndex(key, element)
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), g.IntN(3), 2))
		fallthrough
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			g.fillValue(v.Index(i), depth-1)
		}
	}
}

// newDocument returns JSON that mostly fits t. One document in ten is corrupted.
func (g generator) newDocument(t reflect.Type) []byte {
	data := []byte(g.newLiteral(t, 5))
	if len(data) > 0 && g.IntN(10) == 0 {
		i := g.IntN(len(data))
		return choose(g, data[:i], fmt.Append(nil, string(data[:i]), choose(g, "", ",", "\"", "\\", "}", "]", "\x00", "\n", "\f", "0"), string(data[i+g.IntN(2):])))
	}
	return data
}

func (g generator) newLiteral(t reflect.Type, depth int) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() == reflect.Interface || g.IntN(12) == 0 {
		t = reflect.TypeOf(choose[any](g, "", "", 0, true, []any{}, map[string]any{}))
	}
	var items []string
	switch kind := t.Kind(); {
	case depth == 0 || g.IntN(12) == 0:
		return choose(g, "null", " null\t")
	case kind == reflect.Bool:
		return choose(g, "true", "false")
	case kind == reflect.String, hasTextMethod(t) && g.IntN(4) > 0, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && g.IntN(2) == 0:
		return `"` + choose(g, choose(g, stringContents...), choose(g, stringContents...)+choose(g, stringContents...), choose(g, numberLiterals...), choose(g, invalidLiterals...)) + `"`
	case kind == reflect.Slice || kind == reflect.Array:
		for range g.IntN(4) {
			items = append(items, g.newLiteral(t.Elem(), depth-1))
		}
		return "[" + strings.Join(items, choose(g, ",", " ,\n")) + "]"
	case kind == reflect.Map || kind == reflect.Struct:
		for range g.IntN(5) {
			items = append(items, g.newMember(t, depth))
		}
		return "{" + strings.Join(items, choose(g, ",", " ,\r")) + "}"
	case g.IntN(40) == 0:
		return choose(g, invalidLiterals...)
	}
	return choose(g, strconv.Itoa(g.IntN(100)), choose(g, numberLiterals...), fmt.Sprintf("%d.%de%d", g.Uint64()>>g.IntN(64), g.Uint32(), g.IntN(80)-40))
}

// newMember returns a member of an object for the map or struct t.
func (g generator) newMember(t reflect.Type, depth int) string {
	name, valueType := choose(g, memberNames...), reflect.TypeFor[any]()
	if t.Kind() == reflect.Map {
		valueType = t.Elem()
	} else if fields := listFields(t, nil); len(fields) > 0 && g.IntN(8) > 0 {
		field := choose(g, fields...)
		tagName, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		name, valueType = choose(g, field.Name, strings.ToLower(field.Name), tagName, strings.ToUpper(tagName), name), field.Type
		if strings.HasSuffix(options, "string") && g.IntN(4) > 0 {
			quotedValue := choose(g, g.newLiteral(valueType, 1), g.newLiteral(valueType, 1), choose(g, invalidLiterals...))
			return `"` + name + `":"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(quotedValue) + `"`
		}
	}
	return `"` + name + choose(g, `":`, `" : `) + g.newLiteral(valueType, depth-1)
}

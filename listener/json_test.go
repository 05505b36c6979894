package listener_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/hark-go/hark/listener"
)

type jsonAudit struct{ Author string }

type jsonOrder struct {
	jsonAudit
	ID      string    `json:"id"`
	Cents   int       `json:"amount_cents,string"`
	Created time.Time `json:"created"`
	Note    *string
	Ignored string `json:"-"`
	private string
}

// jsonOptional holds null as its zero value, through its own methods.
type jsonOptional struct{ value *int }

func (o *jsonOptional) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &o.value) }
func (o *jsonOptional) MarshalJSON() ([]byte, error)    { return json.Marshal(o.value) }

// jsonLegacy reads a member that is none of its fields.
type jsonLegacy struct{ Count int }

func (l *jsonLegacy) UnmarshalJSON(data []byte) error {
	var members map[string]int
	err := json.Unmarshal(data, &members)
	l.Count = members["n"]
	return err
}

func assertJSONDecodes[T any](t *testing.T, input string, expected T) {
	t.Helper()
	if actual, err := listener.JSON[T](t.Context(), nil, []byte(input)); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("%q as %T: %+v, %v; expected %+v", input, expected, actual, err, expected)
	}
}

func assertJSONFails[T any](t *testing.T, inputs ...string) {
	t.Helper()
	for _, input := range inputs {
		if actual, err := listener.JSON[T](t.Context(), nil, []byte(input)); err == nil {
			t.Errorf("%q decoded as %T: %+v", input, actual, actual)
		}
	}
}

func TestJSONNullNeedsTypeThatHoldsIt(t *testing.T) {
	t.Parallel()
	assertJSONFails[jsonOrder](t, "null", " \r\n null\n", "\ufeffnull")
	assertJSONFails[int](t, "null")
	assertJSONFails[string](t, "null")
	assertJSONFails[bool](t, "null")
	assertJSONFails[[2]int](t, "null")
	assertJSONFails[time.Time](t, "null")
	assertJSONFails[jsonLegacy](t, "null")

	assertJSONDecodes[*jsonOrder](t, "null", nil)
	assertJSONDecodes[[]int](t, "null", nil)
	assertJSONDecodes[map[string]int](t, "null", nil)
	assertJSONDecodes[any](t, "null", nil)
	assertJSONDecodes(t, "null", json.RawMessage("null"))
	assertJSONDecodes(t, "null", jsonOptional{})
	assertJSONDecodes(t, "0", 0)
}

func TestJSONObjectNeedsKnownMember(t *testing.T) {
	t.Parallel()
	unknownOnly := []string{
		`{"refund":1}`, ` {"a":null,"b":{"id":"nested"}} `, `{"Cents":"3"}`, `{"Ignored":"x","-":"x"}`,
		`{"private":"x"}`, `{"jsonAudit":{"Author":"x"}}`, `{"":1}`, "\ufeff{\"refund\":1}",
	}
	assertJSONFails[jsonOrder](t, unknownOnly...)
	assertJSONFails[*jsonOrder](t, unknownOnly...)

	for _, zeroValued := range []string{
		`{}`, "{ \n}", `{"id":""}`, `{"x":1,"ID":""}`, `{"x":1,"\u0069d":null}`, `{"x":1,"amount_cents":"0"}`,
		`{"x":1,"author":""}`, `{"x":1,"note":null}`, `{"x":1,"created":null}`,
	} {
		assertJSONDecodes(t, zeroValued, jsonOrder{private: ""})
		assertJSONDecodes(t, zeroValued, &jsonOrder{})
	}
	assertJSONDecodes(t, `{"x":1,"id":"a"}`, jsonOrder{ID: "a"})
	assertJSONDecodes(t, `{"n":0}`, jsonLegacy{})
	assertJSONDecodes(t, `{"x":1}`, map[string]int{"x": 1})
	assertJSONDecodes(t, `{"x":1}`, struct{}{})
}

func TestJSONSkipsByteOrderMark(t *testing.T) {
	t.Parallel()
	assertJSONDecodes(t, "\ufeff{\"id\":\"\ufeffa\"}\r\n", jsonOrder{ID: "\ufeffa"})
	assertJSONDecodes(t, "\ufeff7", 7)
	assertJSONFails[int](t, "\ufeff", "")
}

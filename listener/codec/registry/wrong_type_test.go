package registry_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/registry"
	"github.com/hark-go/hark/listener/listenertest"
)

const (
	openedSchema = `{"type":"record","name":"AccountOpened","namespace":"bank","fields":[{"name":"id","type":"string"},{"name":"owner","type":"string"}]}`
	closedSchema = `{"type":"record","name":"AccountClosed","namespace":"bank","fields":[{"name":"id","type":"string"},{"name":"reason","type":"string"}]}`
	accountUnion = `["null",` + openedSchema + `,` + closedSchema + `]`
)

// The branches of accountUnion, each after its zigzag index.
const (
	nullBranch   = "\x00"
	openedBranch = "\x02\x02a\x02o"
	closedBranch = "\x04\x02a\x02r"
)

type AccountOpened struct {
	ID    string `avro:"id"`
	Owner string `avro:"owner"`
}

type accountID struct {
	ID string `avro:"id"`
}

func frameData(schemaID byte, data string) []byte {
	return append([]byte{0, 0, 0, 0, schemaID}, data...)
}

func assertDecodes[T any](t *testing.T, d listener.Decoder[T], data []byte, expected T) {
	t.Helper()
	if actual, err := decodeValue(t, d, data); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("%q as %T: %+v, %v; expected %+v", data, expected, actual, err, expected)
	}
}

func assertDecodeError[T any](t *testing.T, d listener.Decoder[T], data []byte, expectedText string) {
	t.Helper()
	if actual, err := decodeValue(t, d, data); err == nil || ack.IsOutage(err) || !strings.Contains(err.Error(), expectedText) {
		t.Errorf("%q as %T: %+v, %v; expected an error with %q", data, actual, actual, err, expectedText)
	}
}

func TestAvroUnionDecodesOnlyMatchingBranch(t *testing.T) {
	_, c := startRegistry(t, sr.Schema{Schema: accountUnion}, sr.Schema{Schema: openedSchema}, sr.Schema{Schema: closedSchema},
		sr.Schema{Schema: `["null","bank.AccountOpened","bank.AccountClosed"]`, References: []sr.SchemaReference{
			{Name: "bank.AccountOpened", Subject: "s2", Version: 1}, {Name: "bank.AccountClosed", Subject: "s3", Version: 1},
		}})
	for _, schemaID := range []byte{1, 4} {
		for _, reader := range []*avro.Schema{nil, avro.MustParse(openedSchema), avro.MustParse(accountUnion)} {
			d := registry.AvroAs[AccountOpened](c, reader)
			assertDecodes(t, d, frameData(schemaID, openedBranch), AccountOpened{"a", "o"})
			assertDecodeError(t, d, frameData(schemaID, closedBranch), "AccountClosed")
			assertDecodeError(t, d, frameData(schemaID, nullBranch), "null")
			for _, invalidIndex := range []string{"", "\x01", "\x06"} {
				assertDecodeError(t, d, frameData(schemaID, invalidIndex), "index")
			}
		}
	}
	pointers := registry.Avro[*AccountOpened](c)
	assertDecodes(t, pointers, frameData(1, openedBranch), &AccountOpened{"a", "o"})
	assertDecodes(t, pointers, frameData(1, nullBranch), nil)
	assertDecodeError(t, pointers, frameData(1, closedBranch), "AccountClosed")
	assertDecodes[any](t, registry.Avro[any](c), frameData(1, closedBranch), map[string]any{"id": "a", "reason": "r"})
}

func TestAvroUnionBranchIsSelectedByNameOrFields(t *testing.T) {
	_, c := startRegistry(t, sr.Schema{Schema: accountUnion})
	opened, closed := frameData(1, openedBranch), frameData(1, closedBranch)

	type closedEvent struct {
		accountID
		Reason string `avro:"reason"`
	}
	assertDecodes(t, registry.Avro[closedEvent](c), closed, closedEvent{accountID{"a"}, "r"})
	assertDecodeError(t, registry.Avro[closedEvent](c), opened, "AccountOpened")

	type Opened accountID // has only what both branches share
	assertDecodes(t, registry.Avro[Opened](c), opened, Opened{"a"})
	assertDecodeError(t, registry.Avro[Opened](c), closed, "AccountClosed")

	assertDecodes(t, registry.Avro[accountID](c), opened, accountID{"a"})
	assertDecodes(t, registry.Avro[accountID](c), closed, accountID{"a"})

	type anyEvent struct {
		closedEvent
		Owner string `avro:"owner"`
	}
	assertDecodes(t, registry.Avro[anyEvent](c), opened, anyEvent{closedEvent{accountID{"a"}, ""}, "o"})
	assertDecodes(t, registry.Avro[anyEvent](c), closed, anyEvent{closedEvent{accountID{"a"}, "r"}, ""})

	assertDecodeError(t, registry.Avro[order](c), opened, "AccountOpened")
}

func TestAvroNestedUnionDecodesOnlyMatchingBranch(t *testing.T) {
	envelopeSchema := `{"type":"record","name":"Envelope","namespace":"bank","fields":[{"name":"event","type":` + accountUnion + `},
		{"name":"history","type":{"type":"array","items":["null","AccountOpened","AccountClosed"]}},
		{"name":"next","type":["null","Envelope"]}]}`
	type envelope struct {
		Event   *AccountOpened  `avro:"event"`
		History []AccountOpened `avro:"history"`
		Next    *envelope       `avro:"next"`
	}
	_, c := startRegistry(t, sr.Schema{Schema: envelopeSchema})
	for _, reader := range []*avro.Schema{nil, avro.MustParse(envelopeSchema)} {
		d := registry.AvroAs[envelope](c, reader)
		assertDecodes(t, d, frameData(1, nullBranch+"\x02"+openedBranch+"\x00\x00"), envelope{History: []AccountOpened{{"a", "o"}}})
		assertDecodeError(t, d, frameData(1, closedBranch+"\x00\x00"), "AccountClosed")
		assertDecodeError(t, d, frameData(1, openedBranch+"\x02"+closedBranch+"\x00\x00"), "AccountClosed")
		assertDecodeError(t, d, frameData(1, openedBranch+"\x00\x02"+closedBranch+"\x00\x00"), "AccountClosed")
	}
}

func TestUnrelatedSchemaIsDecodeError(t *testing.T) {
	_, c := startRegistry(t,
		sr.Schema{Schema: `{"type":"record","name":"Click","fields":[{"name":"url","type":"string"}]}`},
		sr.Schema{Schema: closedSchema},
		sr.Schema{Type: sr.TypeProtobuf, Schema: `// package google.protobuf;
			package /* of another team */ music.v1; message Duration { int64 beats = 1; }`},
		sr.Schema{Type: sr.TypeProtobuf, Schema: `package google.protobuf; message Duration { int64 seconds = 1; }`},
		sr.Schema{Type: sr.TypeJSON, Schema: "{}"})
	assertDecodeError(t, registry.Avro[AccountOpened](c), frameData(1, "\x02u"), "Click")
	assertDecodeError(t, registry.AvroAs[AccountOpened](c, avro.MustParse(openedSchema)), frameData(2, closedBranch[1:]), "AccountClosed")

	durations := registry.Protobuf[*durationpb.Duration](c)
	assertDecodeError(t, durations, frameData(3, "\x00\x08\x04"), "music.v1")
	if actual, err := decodeValue(t, durations, frameData(4, "\x00\x08\x04")); err != nil || actual.GetSeconds() != 4 {
		t.Errorf("a message of the same package: %v, %v", actual, err)
	}

	assertDecodeError(t, registry.JSON[order](c), frameData(5, "null"), "null")
	assertDecodeError(t, registry.JSON[order](c), frameData(5, `{"url":"u"}`), "none of")
	assertDecodes(t, registry.JSON[order](c), frameData(5, "\ufeff"+`{"id":"a"}`), order{ID: "a"})
}

func TestDecodeErrorsOmitRecordData(t *testing.T) {
	const number int64 = 4111111111111111
	_, c := startRegistry(t, sr.Schema{Schema: `"long"`}, sr.Schema{Type: sr.TypeJSON, Schema: "{}"})
	encoded, err := avro.MustParse(`"long"`).AppendEncode(frameData(1, ""), number)
	if err != nil {
		t.Fatal(err)
	}
	for data, d := range map[string]listener.Decoder[int8]{
		string(encoded): registry.Avro[int8](c), string(frameData(2, fmt.Sprint(number))): registry.JSON[int8](c),
	} {
		_, directErr := decodeValue(t, d, []byte(data))
		result := listenertest.Handle(t, listener.Func[int8](acceptRecord[int8]), listener.Message{Value: []byte(data)}, listener.Decode(d))
		if text := errors.Join(directErr, result.Err); !result.DeadLettered || strings.Contains(text.Error(), fmt.Sprint(number)) {
			t.Errorf("dead-lettered: %t; errors: %v", result.DeadLettered, text)
		}
	}
}

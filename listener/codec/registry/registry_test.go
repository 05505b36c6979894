package registry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/registry"
	"github.com/hark-go/hark/listener/listenertest"
)

const orderSchema = `{"type":"record","name":"Order","fields":[{"name":"id","type":"string"},{"name":"cents","type":"int"}]}`

type order struct {
	ID    string `avro:"id" json:"id"`
	Cents int64  `avro:"cents" json:"cents"`
}

// order "a" for 3 cents under schema 1, by Avro's and Confluent's specifications.
var orderFrame = []byte{0, 0, 0, 0, 1, 2, 'a', 6}

func Example() {
	server := srfake.New()
	defer server.Close()
	schemas, _ := registry.New(sr.URLs(server.URL()))
	ctx := context.Background()

	encode := registry.EncodeAvro[order](schemas, registry.Writer{Schema: orderSchema, Register: true})
	data, _ := encode(ctx, &listener.Message{Topic: "orders"}, order{"a", 3})
	o, err := registry.Avro[order](schemas)(ctx, &listener.Raw{Value: data}, data)
	fmt.Printf("%d %v %v %t\n", data, o, err, server.SubjectExists("orders-value"))
	// Output: [0 0 0 0 1 2 97 6] {a 3} <nil> true
}

// startRegistry returns a registry whose schemas have the IDs 1, 2, ... and the subjects "s1", "s2", ...
func startRegistry(t *testing.T, schemas ...sr.Schema) (*srfake.Registry, *registry.Client) {
	t.Parallel()
	server := srfake.New()
	t.Cleanup(server.Close)
	for i, s := range schemas {
		server.SeedSchema(fmt.Sprint("s", i+1), 1, i+1, s)
	}
	c, err := registry.New(sr.URLs(server.URL()))
	if err != nil {
		t.Fatal(err)
	}
	return server, c
}

func decodeValue[T any](t *testing.T, d listener.Decoder[T], data []byte, hs ...listener.Header) (T, error) {
	return d(t.Context(), &listener.Raw{Value: data, Headers: hs}, data)
}

func acceptRecord[T any](context.Context, *listener.Record[T]) error { return nil }

func TestNewRequiresURL(t *testing.T) {
	if _, err := registry.New(); !errors.Is(err, listener.ErrConfig) {
		t.Errorf("unexpected result: %v", err)
	}
}

func TestSchemaIsFetchedOnceDespiteCancelledFirstCaller(t *testing.T) {
	server, c := startRegistry(t, sr.Schema{Schema: orderSchema})
	var requests atomic.Int32
	unblock := make(chan struct{})
	server.Intercept(func(http.ResponseWriter, *http.Request) bool { requests.Add(1); <-unblock; return false })
	decoders := []listener.Decoder[order]{registry.Avro[order](c), registry.Avro[order](c)}

	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := decoders[0](cancelledCtx, &listener.Raw{}, orderFrame); !ack.IsOutage(err) {
		t.Errorf("a cancelled caller received %v", err)
	}
	var callers sync.WaitGroup
	for i := range 50 {
		callers.Go(func() {
			if o, err := decodeValue(t, decoders[i%2], orderFrame); err != nil || o != (order{"a", 3}) {
				t.Errorf("actual %v, %v", o, err)
			}
		})
	}
	close(unblock)
	callers.Wait()
	if requests.Load() != 1 {
		t.Errorf("%d requests", requests.Load())
	}
}

func TestRegistryFailureIsOutage(t *testing.T) {
	for _, status := range []int{0, 200, 401, 403, 404, 429, 500, 503} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			server, c := startRegistry(t, sr.Schema{Schema: orderSchema})
			var requests atomic.Int32
			server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
				if requests.Add(1) > 1 {
					return false
				}
				if status == 0 {
					panic(http.ErrAbortHandler)
				}
				w.WriteHeader(status)
				fmt.Fprint(w, "{}")
				return true
			})
			r := listenertest.Handle(t, listener.Func[order](acceptRecord[order]), listener.Message{Value: orderFrame},
				listener.Decode(registry.Avro[order](c)), listener.Attempts(1), listener.Backoff(200*time.Millisecond, time.Second))
			if r.Outcome != ack.Accept || !ack.IsOutage(r.Err) {
				t.Errorf("unexpected result: %v", r)
			}
		})
	}
}

func TestInvalidRecordsAreDeadLetteredWithoutRetry(t *testing.T) {
	_, c := startRegistry(t, sr.Schema{Schema: orderSchema}, sr.Schema{Schema: "{}", Type: sr.TypeJSON})
	for data, expected := range map[string]string{
		"":                              "framing",
		`{"id":"a"}`:                    "framing",
		"\x00\xff\xff\xff\xff":          "framing",
		"\x00\x00\x00\x00\x63":          "schema 99",
		"\x00\x00\x00\x00\x02{}":        "JSON, not AVRO",
		"\x00\x00\x00\x00\x01\x7ea":     "schema 1",
		string(orderFrame) + "trailing": "8 bytes follow",
	} {
		r := listenertest.Handle(t, listener.Func[order](acceptRecord[order]), listener.Message{Value: append([]byte{}, data...)}, listener.Decode(registry.Avro[order](c)))
		if !r.DeadLettered || r.Retries != 0 || !errors.Is(r.Err, listener.ErrDecode) || !strings.Contains(r.Err.Error(), expected) {
			t.Errorf("%q: actual %v, expected %q", data, r, expected)
		}
	}
}

func TestAvroEvolution(t *testing.T) {
	_, c := startRegistry(t, sr.Schema{Schema: orderSchema})
	type later struct {
		Amount   int64  `avro:"amount"`
		Currency string `avro:"currency"`
	}
	reader := avro.MustParse(`{"type":"record","name":"Order","fields":[
		{"name":"amount","type":"long","aliases":["cents"]},{"name":"currency","type":"string","default":"EUR"}]}`)
	if v, err := decodeValue(t, registry.AvroAs[later](c, reader), orderFrame); err != nil || v != (later{3, "EUR"}) {
		t.Errorf("with a reader schema: %v, %v", v, err)
	}
	type loose struct {
		Cents int    `avro:"cents"`
		Note  string `avro:"note"`
	}
	if v, err := decodeValue(t, registry.Avro[*loose](c), orderFrame); err != nil || *v != (loose{Cents: 3}) {
		t.Errorf("without one: %v, %v", v, err)
	}
	if _, err := decodeValue(t, registry.AvroAs[string](c, avro.MustParse(`"string"`)), orderFrame); err == nil || ack.IsOutage(err) {
		t.Errorf("with an incompatible one: %v", err)
	}
}

func TestAvroReferences(t *testing.T) {
	orderRef := sr.SchemaReference{Name: "Order", Subject: "s1", Version: 1}
	server, c := startRegistry(t, sr.Schema{Schema: orderSchema},
		sr.Schema{Schema: `{"type":"record","name":"Box","fields":[{"name":"in","type":"Order"}]}`, References: []sr.SchemaReference{orderRef}},
		sr.Schema{Schema: `{"type":"record","name":"Van","fields":[{"name":"box","type":"Box"},{"name":"top","type":"Order"}]}`,
			References: []sr.SchemaReference{{Name: "Box", Subject: "s2", Version: 1}, orderRef}})
	type van struct {
		Box struct {
			In order `avro:"in"`
		} `avro:"box"`
		Top order `avro:"top"`
	}
	data := []byte{0, 0, 0, 0, 3, 2, 'a', 6, 2, 'b', 8}
	v, err := decodeValue(t, registry.Avro[van](c), data)
	if err != nil || v.Box.In != (order{"a", 3}) || v.Top != (order{"b", 4}) {
		t.Fatalf("actual %v, %v", v, err)
	}
	if actual, err := registry.EncodeAvro[van](c, registry.Writer{Subject: "s3"})(t.Context(), &listener.Message{}, v); !bytes.Equal(actual, data) {
		t.Errorf("encoded as %v, %v", actual, err)
	}

	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasPrefix(r.URL.Path, "/subjects") {
			w.WriteHeader(http.StatusBadGateway)
		}
		return strings.HasPrefix(r.URL.Path, "/subjects")
	})
	fresh, _ := registry.New(sr.URLs(server.URL()))
	if _, err := decodeValue(t, registry.Avro[van](fresh), data); !ack.IsOutage(err) {
		t.Errorf("a reference that cannot be fetched returned %v", err)
	}
}

func TestAvroBytesHaveNoLength(t *testing.T) {
	_, c := startRegistry(t, sr.Schema{Schema: `"bytes"`})
	data, err := registry.EncodeAvro[[]byte](c, registry.Writer{Subject: "s1"})(t.Context(), &listener.Message{}, []byte("abc"))
	if v, _ := decodeValue(t, registry.Avro[[]byte](c), data); string(data) != "\x00\x00\x00\x00\x01abc" || string(v) != "abc" {
		t.Errorf("actual %q, %q, %v", data, v, err)
	}
}

func TestProtobufMessageIndexes(t *testing.T) {
	_, c := startRegistry(t, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Duration { int64 seconds = 1; }`},
		sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; // message Commented {
			option (note) = "message Quoted {"; /* message Too { */
			enum Kind { A = 0; }
			message DescriptorProto {
				map<string, string> message = 1;
				oneof choice { int32 a = 2; }
				message Duration {}
				message /* nested */ ReservedRange { int32 start = 1; }
			}
			message Duration { int64 seconds = 1; }`})
	durations := registry.Protobuf[*durationpb.Duration](c)
	for subject, expected := range map[string][]byte{"s1": {0, 0, 0, 0, 1, 0, 8, 90}, "s2": {0, 0, 0, 0, 2, 2, 2, 8, 90}} {
		actual, err := registry.EncodeProtobuf[*durationpb.Duration](c, registry.Writer{Subject: subject})(t.Context(), &listener.Message{}, &durationpb.Duration{Seconds: 90})
		if !bytes.Equal(actual, expected) {
			t.Errorf("%s: encoded as %v, %v", subject, actual, err)
		}
		if v, err := decodeValue(t, durations, expected); err != nil || v.Seconds != 90 {
			t.Errorf("%s: actual %v, %v", subject, v, err)
		}
	}
	nested := []byte{0, 0, 0, 0, 2, 4, 0, 2, 8, 7}
	if v, err := decodeValue(t, registry.Protobuf[*descriptorpb.DescriptorProto_ReservedRange](c), nested); err != nil || v.GetStart() != 7 {
		t.Errorf("nested: actual %v, %v", v, err)
	}
	for _, data := range [][]byte{nested, {0, 0, 0, 0, 2}, {0, 0, 0, 0, 2, 0xfe, 0xff, 0xff, 0x7f}} {
		if v, err := decodeValue(t, durations, data); err == nil || ack.IsOutage(err) {
			t.Errorf("%v passed as %v, %v", data, v, err)
		}
	}
	if v, err := decodeValue(t, durations, []byte{8, 90}, listener.Header{Key: "__value_schema_id", Value: []byte{0, 0, 0, 0, 2, 2, 2}}); err != nil || v.Seconds != 90 {
		t.Errorf("indexes in a header: actual %v, %v", v, err)
	}
}

func TestProtobufSchemaSyntax(t *testing.T) {
	_, c := startRegistry(t,
		sr.Schema{Type: sr.TypeProtobuf, Schema: `edition = "2024"; import option "options.proto";
			local enum Kind { A = 0; }
			local message Other { local message = 1; }
			export message Duration { int64 seconds = 1; }`},
		sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto2"; import "missing.proto";
			extend missing.Base { optional group Extra = 100 { message Duration {} } }
			service Clock { rpc Now(Other) returns (stream Duration) {} }
			message Other { reserved 2 to max; }
			message Duration { optional int64 seconds = 1 [(rule) = { min: 0 }]; }`},
		sr.Schema{Type: sr.TypeProtobuf, Schema: `message Other {} message Duration {`},
		sr.Schema{Type: sr.TypeProtobuf, Schema: `message Other {}`})
	const secondMessage = "\x02\x02\x08\x04"
	durations := registry.Protobuf[*durationpb.Duration](c)
	for _, schemaID := range []byte{1, 2} {
		if actual, err := decodeValue(t, durations, frameData(schemaID, secondMessage)); err != nil || actual.GetSeconds() != 4 {
			t.Errorf("schema %d: decoded %v, %v", schemaID, actual, err)
		}
	}
	assertDecodeError(t, durations, frameData(3, secondMessage), "syntax error")
	assertDecodeError(t, durations, frameData(4, secondMessage), "declares no message Duration")
}

func TestGUIDInAHeader(t *testing.T) {
	server, c := startRegistry(t)
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/schemas/guids/07070707-0707-0707-0707-070707070707" {
			return false
		}
		fmt.Fprintf(w, `{"schema":%q}`, orderSchema)
		return true
	})
	header := listener.Header{Key: "__value_schema_id", Value: append([]byte{1}, bytes.Repeat([]byte{7}, 16)...)}
	if o, err := decodeValue(t, registry.Avro[order](c), orderFrame[5:], header); err != nil || o != (order{"a", 3}) {
		t.Errorf("actual %v, %v", o, err)
	}
}

func TestJSONKeysAndTombstones(t *testing.T) {
	server, c := startRegistry(t)
	m := listener.Message{Topic: "orders"}
	if _, err := registry.EncodeJSON[order](c, registry.Writer{Schema: "{}"})(t.Context(), &m, order{}); !ack.IsOutage(err) || server.SubjectExists("orders-value") {
		t.Errorf("an unregistered schema returned %v", err)
	}
	var err error
	m.Key, err = registry.EncodeJSON[order](c, registry.Writer{Key: true, Schema: "{}", Register: true})(t.Context(), &m, order{"a", 3})
	if string(m.Key) != "\x00\x00\x00\x00\x01"+`{"id":"a","cents":3}` || !server.SubjectExists("orders-key") {
		t.Fatalf("actual %q, %v", m.Key, err)
	}
	orders := registry.JSON[order](c)
	r := listenertest.Handle(t, listener.Func[order](func(ctx context.Context, r *listener.Record[order]) error {
		key, err := listener.Key(ctx, r, orders)
		if key != (order{"a", 3}) || !r.Tombstone {
			t.Errorf("key %v, tombstone %t", key, r.Tombstone)
		}
		return err
	}), m, listener.Decode(orders))
	if r.Outcome != ack.Accept {
		t.Errorf("unexpected result: %v", r)
	}
}

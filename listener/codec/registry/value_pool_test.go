package registry_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/registry"
)

// inlineName refers to its own storage.
type inlineName struct {
	storage [8]byte
	text    []byte
}

func (n *inlineName) UnmarshalText(text []byte) error {
	n.text = append(n.storage[:0], text...)
	return nil
}

func (n inlineName) String() string { return string(n.text) }

// assertDecodedNamesAreKept decodes several records into T before it examines any.
func assertDecodedNamesAreKept[T any](t *testing.T) {
	t.Helper()
	server := srfake.New()
	defer server.Close()
	server.SeedSchema("names-value", 1, 1, sr.Schema{Schema: `{"type":"record","name":"N","fields":[{"name":"name","type":"string"}]}`})
	client, err := registry.New(sr.URLs(server.URL()))
	if err != nil {
		t.Fatal(err)
	}
	decode := registry.Avro[nameRecord[T]](client)
	var kept []nameRecord[T]
	for _, name := range []byte("abc") {
		r := &listener.Raw{Topic: "names", Value: []byte{0, 0, 0, 0, 1, 2, name}}
		v, err := decode(t.Context(), r, r.Value)
		if err != nil {
			t.Fatal(err)
		}
		clear(r.Value)
		kept = append(kept, v)
	}
	if actual := fmt.Sprint(kept); actual != "[{a} {b} {c}]" {
		t.Errorf("%T is %q", kept, actual)
	}
}

func TestDecodedAvroValuesShareNoMemory(t *testing.T) {
	t.Parallel()
	assertDecodedNamesAreKept[string](t)
	assertDecodedNamesAreKept[inlineName](t)
}

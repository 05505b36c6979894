package registry_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/registry"
)

// addressedName has a text method that only an addressable value has.
type addressedName string

func (*addressedName) MarshalText() ([]byte, error) { return []byte("addressed"), nil }

type nameRecord[T any] struct {
	Name T `avro:"name"`
}

func assertEncodesNames[T ~string](t *testing.T, names ...T) {
	t.Helper()
	server := srfake.New()
	defer server.Close()
	client, err := registry.New(sr.URLs(server.URL()))
	if err != nil {
		t.Fatal(err)
	}
	encode := registry.EncodeAvro[nameRecord[T]](client, registry.Writer{Register: true, Schema: `{"type":"record","name":"N","fields":[{"name":"name","type":"string"}]}`})
	results := make([][]byte, len(names))
	for i, name := range names {
		if results[i], err = encode(t.Context(), &listener.Message{Topic: "names"}, nameRecord[T]{name}); err != nil {
			t.Fatal(err)
		}
	}
	for i, name := range names {
		if !bytes.HasSuffix(results[i], []byte(name)) {
			t.Errorf("%.20q is encoded as %.40q", name, results[i])
		}
	}
}

func TestEncodedValuesShareNoMemory(t *testing.T) {
	t.Parallel()
	assertEncodesNames(t, "first", "other", strings.Repeat("large", 1<<20), "last")
}

func TestAvroEncoderIgnoresPointerTextMethodOfField(t *testing.T) {
	t.Parallel()
	assertEncodesNames[addressedName](t, "plain")
}

package registry_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/registry"
)

// newSymbolSchema returns an enum whose only symbol tells which schema decoded a record.
func newSymbolSchema(symbol string) sr.Schema {
	return sr.Schema{Schema: fmt.Sprintf(`{"type":"enum","name":"Symbol","symbols":[%q]}`, symbol)}
}

// startContextRegistry serves a registry in which several contexts use the same
// IDs. An ID with a subject is found under that subject in any context, and one
// without a subject in the default context.
func startContextRegistry(t *testing.T) (_ *registry.Client, requestCount *atomic.Int32) {
	schemas := []sr.SubjectSchema{
		{Subject: "orders-value", ID: 1, Schema: newSymbolSchema("default")},
		{Subject: "shop.Symbol", ID: 2, Schema: newSymbolSchema("byRecordName")},
		{Subject: ":.eu:payments-value", ID: 1, Schema: newSymbolSchema("eu")},
		{Subject: ":.us:payments-key", ID: 1, Schema: newSymbolSchema("usKey")},
		{Subject: ":.eu:shop.Symbol", ID: 2, Schema: newSymbolSchema("euReference")},
		{Subject: ":.eu:refunds-value", ID: 3, Schema: sr.Schema{
			Schema: `["Symbol"]`, References: []sr.SchemaReference{{Name: "Symbol", Subject: "shop.Symbol", Version: 1}},
		}},
	}
	requestCount = new(atomic.Int32)
	respond := func(w http.ResponseWriter, match func(sr.SubjectSchema) bool) {
		requestCount.Add(1)
		if i := slices.IndexFunc(schemas, match); i >= 0 {
			_ = json.NewEncoder(w).Encode(schemas[i])
		} else {
			http.Error(w, `{"error_code":40403,"message":"not found"}`, http.StatusNotFound)
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/schemas/ids/{id}", func(w http.ResponseWriter, r *http.Request) {
		subject := r.URL.Query().Get("subject")
		if strings.ContainsAny(subject, " \x00") {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		respond(w, func(s sr.SubjectSchema) bool {
			inDefaultContext := !strings.HasPrefix(s.Subject, ":")
			return fmt.Sprint(s.ID) == r.PathValue("id") &&
				(subject == "" && inDefaultContext || s.Subject == subject || strings.HasSuffix(s.Subject, ":"+subject))
		})
	})
	mux.HandleFunc("/subjects/{subject}/versions/1", func(w http.ResponseWriter, r *http.Request) {
		respond(w, func(s sr.SubjectSchema) bool { return s.Subject == r.PathValue("subject") })
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	client, err := registry.New(sr.URLs(server.URL))
	if err != nil {
		t.Fatal(err)
	}
	return client, requestCount
}

func TestSchemaIDResolvesInContextOfTopic(t *testing.T) {
	t.Parallel()
	client, requestCount := startContextRegistry(t)
	d := registry.Avro[string](client)
	originHeader := func(key, topic string) []listener.Header { return []listener.Header{{Key: key, Value: []byte(topic)}} }
	firstSymbol := frameData(1, "\x00")
	decodeAll := func() {
		for _, testCase := range []struct {
			record   listener.Raw
			expected string
		}{
			{listener.Raw{Topic: "orders", Value: firstSymbol}, "default"},
			{listener.Raw{Topic: "payments", Value: firstSymbol}, "eu"},
			{listener.Raw{Topic: "payments-retry", Value: firstSymbol, Headers: originHeader("kafka_original-topic", "payments")}, "eu"},
			{listener.Raw{Topic: "errors", Value: firstSymbol, Headers: originHeader("kafka_dlt-original-topic", "payments")}, "eu"},
			{listener.Raw{Topic: "payments", Value: firstSymbol, Headers: originHeader("kafka_original-topic", "no topic\x00")}, "eu"},
			{listener.Raw{Topic: "orders", Value: frameData(2, "\x00")}, "byRecordName"},
			{listener.Raw{Topic: "refunds", Value: frameData(3, "\x00\x00")}, "euReference"},
		} {
			if actual, err := d(t.Context(), &testCase.record, testCase.record.Value); err != nil || actual != testCase.expected {
				t.Errorf("topic %s: %q, %v; expected %q", testCase.record.Topic, actual, err, testCase.expected)
			}
		}
		if key, err := listener.Key(t.Context(), &listener.Raw{Topic: "payments", Key: firstSymbol}, d); err != nil || key != "usKey" {
			t.Errorf("key: %q, %v", key, err)
		}
	}
	decodeAll()
	requestCount.Store(0)
	decodeAll()
	if requestCount.Load() != 0 {
		t.Errorf("cached schemas took %d more requests", requestCount.Load())
	}
}

func TestSchemaIDResolvesInContextOfClient(t *testing.T) {
	server, _ := startRegistry(t, newSymbolSchema("default"))
	server.SeedSchema(":.eu:shop.Symbol", 1, 1, newSymbolSchema("eu"))
	client, err := registry.New(sr.URLs(server.URL()), sr.DefaultSchemaContext(".eu"))
	if err != nil {
		t.Fatal(err)
	}
	record := &listener.Raw{Topic: "payments", Value: frameData(1, "\x00")}
	if actual, err := registry.Avro[string](client)(t.Context(), record, record.Value); err != nil || actual != "eu" {
		t.Errorf("decoded %q, %v", actual, err)
	}
}

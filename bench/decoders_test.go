package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"google.golang.org/protobuf/types/known/typepb"

	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/protobuf"
	"github.com/hark-go/hark/listener/codec/registry"
)

// purchase takes about 600 bytes of JSON with four lines.
type purchase struct {
	ID       string          `json:"id"         avro:"id"`
	Customer string          `json:"customerId" avro:"customerId"`
	Email    string          `json:"email"      avro:"email"`
	Created  time.Time       `json:"createdAt"  avro:"createdAt"`
	Status   string          `json:"status"     avro:"status"`
	Express  bool            `json:"express"    avro:"express"`
	Address  purchaseAddress `json:"address"    avro:"address"`
	Lines    []purchaseLine  `json:"lines"      avro:"lines"`
	Cents    int64           `json:"totalCents" avro:"totalCents"`
}

type purchaseAddress struct {
	Street     string `json:"street"     avro:"street"`
	City       string `json:"city"       avro:"city"`
	PostalCode string `json:"postalCode" avro:"postalCode"`
	Country    string `json:"country"    avro:"country"`
}

type purchaseLine struct {
	SKU      string  `json:"sku"      avro:"sku"`
	Name     string  `json:"name"     avro:"name"`
	Quantity int32   `json:"quantity" avro:"quantity"`
	Price    float64 `json:"price"    avro:"price"`
}

const (
	purchaseAvroSchema = `{"type": "record", "name": "Purchase", "fields": [
		{"name": "id", "type": "string"}, {"name": "customerId", "type": "string"}, {"name": "email", "type": "string"},
		{"name": "createdAt", "type": {"type": "long", "logicalType": "timestamp-millis"}},
		{"name": "status", "type": "string"}, {"name": "express", "type": "boolean"},
		{"name": "address", "type": {"type": "record", "name": "Address", "fields": [{"name": "street", "type": "string"},
			{"name": "city", "type": "string"}, {"name": "postalCode", "type": "string"}, {"name": "country", "type": "string"}]}},
		{"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": [{"name": "sku", "type": "string"},
			{"name": "name", "type": "string"}, {"name": "quantity", "type": "int"}, {"name": "price", "type": "double"}]}}},
		{"name": "totalCents", "type": "long"}]}`
	purchaseProtoSchema = `syntax = "proto3"; message Type {}`
)

// generatePurchases returns 64 purchases with minLines to maxLines lines.
func generatePurchases(minLines, maxLines int) []purchase {
	random := rand.New(rand.NewPCG(1, 2))
	purchases := make([]purchase, 64)
	for i := range purchases {
		customer := fmt.Sprint("customer-", random.IntN(10_000))
		purchases[i] = purchase{
			ID: fmt.Sprintf("order-%012d", random.IntN(1e9)), Customer: customer, Email: customer + "@example.com",
			Created: time.Unix(17e8+random.Int64N(1e7), 0).UTC(), Status: "CREATED", Express: i%2 == 0, Cents: random.Int64N(1e6),
			Address: purchaseAddress{fmt.Sprint(random.IntN(200), " Long Street"), "Amsterdam", "1012 AB", "NL"},
		}
		for range minLines + random.IntN(maxLines-minLines+1) {
			purchases[i].Lines = append(purchases[i].Lines,
				purchaseLine{fmt.Sprint("SKU-", random.IntN(1e6)), "Stainless steel kettle", 1 + random.Int32N(5), float64(random.IntN(1e4)) / 100})
		}
	}
	return purchases
}

// toProtobuf puts p in a predefined message of a similar shape.
func (p purchase) toProtobuf() *typepb.Type {
	m := &typepb.Type{
		Name: p.ID, Edition: p.Status, SourceContext: &sourcecontextpb.SourceContext{FileName: p.Address.Street},
		Oneofs: []string{p.Customer, p.Email, p.Address.City, p.Address.PostalCode, p.Address.Country},
	}
	for _, line := range p.Lines {
		m.Fields = append(m.Fields, &typepb.Field{Name: line.SKU, JsonName: line.Name, Number: line.Quantity, OneofIndex: int32(line.Price * 100)})
	}
	return m
}

// benchmarkCodec times e and d on values, without a container: one operation is one value.
func benchmarkCodec[T any](b *testing.B, name string, values []T, e listener.Encoder[T], d listener.Decoder[T]) {
	ctx, m := b.Context(), &listener.Message{Topic: name}
	records := make([]listener.Raw, len(values))
	for i, v := range values {
		data, err := e(ctx, m, v)
		if err != nil {
			b.Fatal(err)
		}
		records[i] = listener.Raw{Topic: name, Value: data}
	}
	run := func(direction string, call func(index int) error) {
		b.Run(name+"/"+direction, func(b *testing.B) {
			b.ReportAllocs()
			defer reportCPUTime(b)()
			for i := 0; b.Loop(); i++ {
				if err := call(i % len(values)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("decode", func(i int) error { _, err := d(ctx, &records[i], records[i].Value); return err })
	run("encode", func(i int) error { _, err := e(ctx, m, values[i]); return err })
}

func BenchmarkCodecs(b *testing.B) {
	server := srfake.New()
	defer server.Close()
	schemas, err := registry.New(sr.URLs(server.URL()))
	if err != nil {
		b.Fatal(err)
	}
	schema := func(text string) registry.Writer { return registry.Writer{Schema: text, Register: true} }
	for _, size := range []struct {
		name      string
		purchases []purchase
	}{{"small", generatePurchases(2, 6)}, {"large", generatePurchases(800, 800)}} {
		b.Run(size.name, func(b *testing.B) {
			type message = *typepb.Type
			var messages []message
			for _, p := range size.purchases {
				messages = append(messages, p.toProtobuf())
			}
			benchmarkCodec(b, "StandardJSON", size.purchases,
				func(_ context.Context, _ *listener.Message, p purchase) ([]byte, error) { return json.Marshal(p) },
				func(_ context.Context, _ *listener.Raw, data []byte) (p purchase, err error) {
					err = json.Unmarshal(data, &p)
					return p, err
				})
			benchmarkCodec(b, "JSON", size.purchases, listener.EncodeJSON[purchase], listener.JSON[purchase])
			benchmarkCodec(b, "Protobuf", messages, protobuf.Encode[message], protobuf.Decode[message])
			benchmarkCodec(b, "RegistryJSON", size.purchases, registry.EncodeJSON[purchase](schemas, schema(`{"type": "object"}`)), registry.JSON[purchase](schemas))
			benchmarkCodec(b, "RegistryAvro", size.purchases, registry.EncodeAvro[purchase](schemas, schema(purchaseAvroSchema)), registry.Avro[purchase](schemas))
			benchmarkCodec(b, "RegistryProtobuf", messages, registry.EncodeProtobuf[message](schemas, schema(purchaseProtoSchema)), registry.Protobuf[message](schemas))
		})
	}
}

// purchaseJSON is a purchase of four lines.
var purchaseJSON, _ = json.Marshal(generatePurchases(4, 4)[0])

// BenchmarkDecoders times the default decoders in a container.
func BenchmarkDecoders(b *testing.B) {
	benchmarkContainer(b, "bytes", purchaseJSON, newNopHandler[[]byte]())
	benchmarkContainer(b, "string", purchaseJSON, newNopHandler[string]())
	benchmarkContainer(b, "JSON", purchaseJSON, newNopHandler[purchase]())
}

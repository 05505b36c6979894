package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"

	gojson "github.com/goccy/go-json"
	"github.com/twmb/avro"
	"google.golang.org/protobuf/proto"

	"github.com/hark-go/hark/bench/orderpb"
)

// format is the encoding of orders and invoices.
type format string

const (
	formatJSON     format = "json"
	formatAvro     format = "avro" // in Schema Registry's framing
	formatProtobuf format = "protobuf"
)

const orderSchemaID, invoiceSchemaID = 1, 2

var (
	//go:embed schema/order.avsc
	orderSchemaText string
	//go:embed schema/invoice.avsc
	invoiceSchemaText string

	orderSchema, invoiceSchema = avro.MustParse(orderSchemaText), avro.MustParse(invoiceSchemaText)
)

// newAvroFrame returns the prefix of a value with schemaID.
func newAvroFrame(schemaID byte) []byte { return append(make([]byte, 0, 160), 0, 0, 0, 0, schemaID) }

func decodeAvro[T any](schema *avro.Schema, schemaID byte, data []byte, v *T) error {
	body, hasPrefix := bytes.CutPrefix(data, []byte{0, 0, 0, 0, schemaID})
	if !hasPrefix {
		return errors.New("the Avro value does not start with the expected schema ID")
	}
	_, err := schema.Decode(body, v, avro.AliasInput())
	return err
}

func (f format) encodeOrder(o *salesOrder) ([]byte, error) {
	switch f {
	case formatAvro:
		return orderSchema.AppendEncode(newAvroFrame(orderSchemaID), o)
	case formatProtobuf:
		return proto.Marshal(convertOrderToProtobuf(o))
	}
	return json.Marshal(o)
}

func (f format) decodeInvoice(data []byte) (v invoice, err error) {
	switch f {
	case formatAvro:
		err = decodeAvro(invoiceSchema, invoiceSchemaID, data, &v)
	case formatProtobuf:
		var m orderpb.Invoice
		err = proto.Unmarshal(data, &m)
		v = convertInvoiceFromProtobuf(&m)
	default:
		err = gojson.UnmarshalOf(data, &v, gojson.DecodeNoCopyString())
	}
	return v, err
}

// handleOrder does the work of the Go peers other than Hark: it decodes value, with strings that alias
// it where the format's library allows that. In a reply workload it returns the encoded invoice.
func (h *handler) handleOrder(partition int32, offset int64, value []byte) (output []byte, err error) {
	f, hasOutput := h.job.TopicSpec.Format, h.job.Task == taskReply
	if f == formatProtobuf {
		var o orderpb.Order
		if err := proto.Unmarshal(value, &o); err != nil {
			return nil, err
		}
		h.addDigest(partition, offset, digestProtobufOrder(&o))
		if !hasOutput {
			return nil, nil
		}
		return proto.Marshal(buildProtobufInvoice(&o, encodePosition(partition, offset)))
	}

	var o salesOrder
	if f == formatAvro {
		err = decodeAvro(orderSchema, orderSchemaID, value, &o)
	} else {
		err = gojson.UnmarshalOf(value, &o, gojson.DecodeNoCopyString())
	}
	if err != nil {
		return nil, err
	}
	h.addDigest(partition, offset, digestOrder(&o))
	switch {
	case !hasOutput:
		return nil, nil
	case f == formatAvro:
		return invoiceSchema.AppendEncode(newAvroFrame(invoiceSchemaID), new(buildInvoice(&o, encodePosition(partition, offset))))
	}
	return gojson.MarshalOf(buildInvoice(&o, encodePosition(partition, offset)))
}

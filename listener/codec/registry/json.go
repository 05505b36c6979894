package registry

import (
	"context"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/hark-go/hark/internal/jsoncodec"
	"github.com/hark-go/hark/listener"
)

// JSON decodes as [listener.JSON] does. The registry must know the record's schema as
// a JSON Schema, but the data is not validated against it.
func JSON[T any](c *Client) listener.Decoder[T] {
	return newDecoder(c, sr.TypeJSON, func(context.Context, sr.Schema) (func(frame) (T, error), error) {
		return func(f frame) (T, error) { return listener.JSON[T](context.Background(), nil, f.data) }, nil
	})
}

// EncodeJSON encodes as [listener.EncodeJSON] does, and does not validate either.
func EncodeJSON[T any](c *Client, w Writer) listener.Encoder[T] {
	codec := jsoncodec.For[T]()
	return newEncoder(c, w, sr.TypeJSON, func(context.Context, sr.Schema) (appender[T], error) {
		return codec.Append, nil
	})
}

package registry

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/redact"
	"github.com/hark-go/hark/internal/topicname"
	"github.com/hark-go/hark/listener"
)

var framing sr.ConfluentHeader

// frame is a record's key or value, split into schema ID and data.
type frame struct {
	id       schemaID
	data     []byte
	inHeader bool   // the ID is in a record header
	afterID  []byte // the rest of that header
}

// parseFrame reads the schema ID from its header if there is one, as Confluent's
// deserializers do, and otherwise from the front of data.
func parseFrame(r *listener.Raw, data []byte) (f frame, err error) {
	key := "__value_schema_id"
	isKey := r.Value == nil // listener.Key passes a record with no value
	if isKey {
		key = "__key_schema_id"
	}
	if header, _ := r.Header(key); header != nil {
		f.inHeader, f.data = true, data
		f.id.number, f.id.guid, f.afterID, err = framing.DecodeIDOrGUID(header)
	} else {
		f.id.number, f.data, err = framing.DecodeID(data)
	}
	if err != nil || f.id.number > 1<<31-1 {
		return f, ack.Permanent(errors.New("not in Schema Registry's framing, which is a zero byte and a four-byte schema ID"))
	}
	if f.id.guid == "" && r.Topic != "" {
		f.id.topic, f.id.isKey = r.Topic, isKey
		if len(r.Headers) == 0 {
			return f, nil
		}
		if origin, _, ok := deadletter.ReadHeaders(r.Headers); ok && topicname.Validate(origin.Topic) == nil { // a retry or a dead letter
			f.id.topic = origin.Topic
		}
	}
	return f, nil
}

// newDecoder returns a decoder that calls prepare once for each schema ID, and passes
// each frame to the resulting function.
func newDecoder[T any](c *Client, schemaType sr.SchemaType, prepare func(context.Context, sr.Schema) (func(frame) (T, error), error)) listener.Decoder[T] {
	var readers cache[schemaID, func(frame) (T, error)]
	loadReader := func(ctx context.Context, id schemaID) (func(frame) (T, error), error) {
		return readers.getOrLoad(ctx, id, func(ctx context.Context) (func(frame) (T, error), error) {
			s, err := c.loadSchema(ctx, id, schemaType)
			if err != nil {
				return nil, err
			}
			return prepare(ctx, s)
		})
	}
	return func(ctx context.Context, r *listener.Raw, data []byte) (v T, err error) {
		f, err := parseFrame(r, data)
		if err != nil {
			return v, redact.Safe(err)
		}
		read, isLoaded := readers.findLoaded(f.id)
		if !isLoaded {
			read, err = loadReader(ctx, f.id)
		}
		if err == nil {
			v, err = read(f)
		}
		if err != nil {
			return v, redact.Safe(fmt.Errorf("%v: %w", f.id, err))
		}
		return v, nil
	}
}

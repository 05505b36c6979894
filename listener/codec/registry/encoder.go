package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// Writer selects the schema that an encoder writes with. The zero value takes the
// latest version of subject "<topic>-value", as of the first message.
type Writer struct {
	// Subject replaces "<topic>-value".
	Subject string

	// Key makes the default subject "<topic>-key".
	Key bool

	// Schema is the text of the schema to use instead of the latest, with its
	// References. The subject must have it, unless Register is set.
	Schema     string
	References []sr.SchemaReference

	// Register adds Schema to the subject if it is not there.
	Register bool
}

func (w Writer) subjectFor(topic string) string {
	if w.Key {
		return cmp.Or(w.Subject, topic+"-key")
	}
	return cmp.Or(w.Subject, topic+"-value")
}

// resolveSchema looks up or registers the schema of w under subject. Its error is an
// outage, unless it is the registry's response about this subject or schema.
func (w Writer) resolveSchema(ctx context.Context, c *Client, subject string, schemaType sr.SchemaType) (s sr.SubjectSchema, err error) {
	s.Schema = sr.Schema{Schema: w.Schema, Type: schemaType, References: w.References}
	switch {
	case w.Schema == "" && w.Register:
		return s, ack.Outage(fmt.Errorf("%w: Writer.Register needs Writer.Schema", listener.ErrConfig))
	case w.Schema == "":
		s, err = c.api.SchemaByVersion(ctx, subject, -1)
	case w.Register:
		s.ID, err = c.api.RegisterSchema(ctx, subject, s.Schema, -1, -1)
	default:
		s, err = c.api.LookupSchema(ctx, subject, s.Schema)
	}
	responseErr, isResponse := errors.AsType[*sr.ResponseError](err)
	switch {
	case isNotFound(err):
		return s, fmt.Errorf("%w (register the schema, or set Writer.Register)", addResponseContext(err))
	case isResponse && (responseErr.StatusCode == http.StatusConflict || responseErr.StatusCode == http.StatusUnprocessableEntity):
		return s, addResponseContext(err)
	case err == nil && s.Type != schemaType:
		return s, fmt.Errorf("its schema is %v, not %v", s.Type, schemaType)
	}
	return s, ack.Outage(addResponseContext(err))
}

// appender adds the encoding of a value to a frame that has its schema ID.
type appender[T any] func(frame []byte, v T) ([]byte, error)

// newEncoder returns an encoder that calls prepare once for each subject. A failure to
// prepare is an outage, because the value did not cause it. If the topic may have, the
// error also wraps listener.ErrRefused.
func newEncoder[T any](c *Client, w Writer, schemaType sr.SchemaType, prepare func(context.Context, sr.Schema) (appender[T], error)) listener.Encoder[T] {
	type format struct {
		prefix []byte
		append appender[T]
	}
	var formats cache[string, format] // by w.Subject, or by topic if that is empty
	loadFormat := func(ctx context.Context, topic string) (format, error) {
		subject := w.subjectFor(topic)
		f, err := formats.getOrLoad(ctx, cmp.Or(w.Subject, topic), func(ctx context.Context) (f format, err error) {
			s, err := w.resolveSchema(ctx, c, subject, schemaType)
			if err != nil {
				return f, err
			}
			if f.prefix, err = framing.AppendEncode(nil, s.ID, nil); err == nil {
				f.append, err = prepare(ctx, qualifyReferences(s, subject))
			}
			return f, err
		})
		if err != nil {
			if w.Subject == "" && !ack.IsOutage(err) {
				err = fmt.Errorf("%w: %w", listener.ErrRefused, err)
			}
			return f, ack.Outage(fmt.Errorf("subject %q: %w", subject, err))
		}
		return f, nil
	}
	return func(ctx context.Context, m *listener.Message, v T) (data []byte, err error) {
		f, isLoaded := formats.findLoaded(cmp.Or(w.Subject, m.Topic))
		if !isLoaded {
			if f, err = loadFormat(ctx, m.Topic); err != nil {
				return nil, err
			}
		}
		scratch := scratchBuffers.Get().(*[]byte)
		defer scratchBuffers.Put(scratch)
		if data, err = f.append(append((*scratch)[:0], f.prefix...), v); err != nil {
			return nil, err
		}
		if cap(data) > maxScratchBytes {
			return data, nil
		}
		*scratch = data
		return bytes.Clone(data), nil
	}
}

// scratchBuffers has the buffers in which values are encoded, so that a result is
// allocated once, with its final size. None is larger than maxScratchBytes.
var scratchBuffers = sync.Pool{New: func() any { return new([]byte) }}

const maxScratchBytes = 1 << 20

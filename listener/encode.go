package listener

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/jsoncodec"
	"github.com/hark-go/hark/internal/redact"
)

// Encoder turns a T into the bytes of a value or a key; nil bytes are a null. m
// is the message that they are for, with its Topic set. An encoder may add
// headers to it, and marks a transient failure with ack.Outage.
type Encoder[T any] func(ctx context.Context, m *Message, v T) ([]byte, error)

// EncodeJSON is the default [Encoder] for every type but []byte and string.
func EncodeJSON[T any](_ context.Context, _ *Message, v T) ([]byte, error) {
	return jsoncodec.For[T]().Marshal(v)
}

func (e Encoder[T]) orDefault() Encoder[T] {
	if e != nil {
		return e
	}
	switch p := any(&e).(type) {
	case *Encoder[[]byte]:
		*p = func(_ context.Context, _ *Message, v []byte) ([]byte, error) { return v, nil }
	case *Encoder[string]:
		*p = func(_ context.Context, _ *Message, v string) ([]byte, error) { return []byte(v), nil }
	default:
		codec := jsoncodec.For[T]()
		e = func(_ context.Context, _ *Message, v T) ([]byte, error) { return codec.Marshal(v) }
	}
	return e
}

// KeyOf makes an [Output.Key] that takes the key from the value and encodes it
// with e, or in the default way if e is nil.
func KeyOf[T, K any](key func(T) K, e Encoder[K]) Encoder[T] {
	e = e.orDefault()
	return func(ctx context.Context, m *Message, v T) ([]byte, error) { return e(ctx, m, key(v)) }
}

// Output says where values of type T are written, and how.
type Output[T any] struct {
	// Topic must exist: it is never created.
	Topic string

	// Encoder makes the value. By default []byte and string pass as they are,
	// and other types are JSON.
	Encoder Encoder[T]

	// Key makes the key from the value; see [KeyOf].
	Key Encoder[T]

	// TypeID, if set, is written as the [TypeHeader], for a [Router] or Spring.
	TypeID string

	// Headers go on every message.
	Headers []Header
}

// Encode returns the message that a [Sender] would write for v with ctx and opts.
func (o Output[T]) Encode(ctx context.Context, v T, opts ...SendOption) (Message, error) {
	if o.Encoder == nil {
		o = o.withDefaults()
	}
	m := o.newMessage()
	err := o.encodeMessage(ctx, &m, v, opts)
	return m, err
}

// withDefaults returns o with an Encoder.
func (o Output[T]) withDefaults() Output[T] {
	o.Encoder = o.Encoder.orDefault()
	return o
}

// newMessage returns a message with no key or value yet.
func (o *Output[T]) newMessage() Message {
	m := Message{Topic: o.Topic, Headers: slices.Clone(o.Headers)}
	if o.TypeID != "" {
		m.Headers = append(m.Headers, Header{TypeHeader, []byte(o.TypeID)})
	}
	return m
}

func (o *Output[T]) encodeMessage(ctx context.Context, m *Message, v T, opts []SendOption) (err error) {
	if err := o.encodeKey(ctx, m, v); err != nil {
		return err
	}
	if m.Value, err = o.Encoder(ctx, m, v); err != nil {
		return newEncodeError(err, "a "+reflect.TypeFor[T]().String(), m.Topic)
	}
	return finishMessage(ctx, m, opts)
}

func (o *Output[T]) encodeKey(ctx context.Context, m *Message, v T) (err error) {
	if o.Key == nil {
		return nil
	}
	if m.Key, err = o.Key(ctx, m, v); err != nil {
		return newEncodeError(err, "the key of a "+reflect.TypeFor[T]().String(), m.Topic)
	}
	return nil
}

// classifyEncodeError marks err as permanent unless its encoder has marked it as transient.
func classifyEncodeError(err error) error {
	if _, isDelayed := ack.RetryDelay(err); isDelayed || ack.IsOutage(err) {
		return err
	}
	return ack.Permanent(err)
}

// isInvalidMessage reports whether err concerns one message, and would recur.
func isInvalidMessage(err error) bool {
	return errors.Is(err, ErrTooLarge) || errors.Is(err, ErrRefused)
}

// newEncodeError wraps err, which an encoder returned for subject. The text of
// err may quote the value, so it is shown only where it concerns the type or the
// schema registry.
func newEncodeError(err error, subject, topic string) error {
	detailed := fmt.Errorf("encoding %s for topic %q: %w", subject, topic, err)
	_, unsupportedType := errors.AsType[*json.UnsupportedTypeError](err)
	if unsupportedType || ack.IsOutage(err) || errors.Is(err, ErrRefused) || errors.Is(err, ErrConfig) {
		return detailed
	}
	return redact.Errorf(detailed, "encoding %s for topic %q: the encoder returned a %T", subject, topic, err)
}

package listener

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/jsoncodec"
	"github.com/hark-go/hark/internal/redact"
)

// Decoder turns the bytes of a value or a key into a T. r is the record that
// they come from. data is part of the fetch: do not write into it, and copy what the result
// keeps of it. An error dead-letters the record at once, unless it is marked
// with [ack.Outage] or [ack.RetryAfter], or is [ack.Snooze].
type Decoder[T any] func(ctx context.Context, r *Raw, data []byte) (T, error)

// Decode sets the decoder for values of type T. It is not called for tombstones.
func Decode[T any](d Decoder[T]) Option {
	return func(s *settings) {
		s.require(d != nil, "Decode: the decoder is nil")
		s.decoders[reflect.TypeFor[T]()] = d
	}
}

// Key decodes r's key. A null key gives K's zero value. A handler that returns
// the error has the record treated like one whose value cannot be decoded.
func Key[K, T any](ctx context.Context, r *Record[T], d Decoder[K]) (K, error) {
	if r.Key == nil {
		var zero K
		return zero, nil
	}
	var raw Raw
	copyEnvelope(&raw, r)
	k, err := d(ctx, &raw, r.Key)
	return k, classifyDecodeError[K](ctx, "key", err)
}

// classifyDecodeError classifies err, which a decoder of T returned under ctx for the
// "key" or "value" part of a record.
func classifyDecodeError[T any](ctx context.Context, part string, err error) error {
	if err == nil {
		return nil
	}
	if _, delayed := ack.RetryDelay(err); delayed || ack.IsOutage(err) || isSnoozed(err) {
		return holdBack(err)
	}
	summary := fmt.Sprintf("%s as %v", part, reflect.TypeFor[T]())
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		return holdBack(redact.Errorf(err, "decoding the %s: %v", summary, context.Cause(ctx)))
	}
	err = fmt.Errorf("%w: %s: %w", ErrDecode, summary, err)
	// A decoder's text may quote the payload, unless the decoder has redacted it.
	if redacted, ok := errors.AsType[*redact.Error](err); ok {
		summary += ": " + redacted.Error()
	}
	return ack.Permanent(redact.Errorf(err, "%v: %s", ErrDecode, summary))
}

// decodedTypes are the types that a handler decodes.
type decodedTypes struct {
	hasDecoder map[reflect.Type]bool // an entry for each, which is true if Decode gives its decoder
	jsonType   reflect.Type          // one that defaults to JSON, or nil
}

// validateDecoders detects a decoder given for the wrong type, such as *Order for a
// handler of Order, which would otherwise dead-letter every record, and a validator
// that would never be called.
func (d decodedTypes) validateDecoders(s *settings) error {
	for t := range s.validators {
		if _, isDecoded := d.hasDecoder[t]; !isDecoded {
			return fmt.Errorf("a validator is given for %v, but no handler takes that type", t)
		}
	}
	for t := range s.decoders {
		if d.jsonType != nil && !d.hasDecoder[t] {
			return fmt.Errorf("a decoder is given for %v, but the handler takes %v: give a decoder for that type (listener.JSON, if JSON is meant)", t, d.jsonType)
		}
	}
	return nil
}

// valueDecoder is a [Decoder] that writes to *v, which must be zero.
type valueDecoder[T any] func(ctx context.Context, r *Raw, v *T) error

// selectDecoder returns the decoder of a handler's values, with their validators.
func selectDecoder[T any](b *binding) valueDecoder[T] {
	return addValidators(b, selectFormatDecoder[T](b))
}

// selectFormatDecoder returns the decoder that was given for T, or the default one.
func selectFormatDecoder[T any](b *binding) valueDecoder[T] {
	t := reflect.TypeFor[T]()
	if b.decodedTypes.hasDecoder == nil {
		b.decodedTypes.hasDecoder = map[reflect.Type]bool{}
	}
	given, isGiven := b.settings.decoders[t].(Decoder[T])
	if b.decodedTypes.hasDecoder[t] = isGiven; isGiven {
		return func(ctx context.Context, r *Raw, v *T) (err error) {
			*v, err = given(ctx, r, r.Value)
			return err
		}
	}
	var d valueDecoder[T]
	switch p := any(&d).(type) {
	case *valueDecoder[[]byte]:
		*p = func(_ context.Context, r *Raw, v *[]byte) error { *v = r.Value; return nil }
	case *valueDecoder[string]:
		*p = func(_ context.Context, r *Raw, v *string) error { *v = string(r.Value); return nil }
	default:
		codec := jsoncodec.For[T]()
		b.decodedTypes.jsonType = t
		d = func(_ context.Context, r *Raw, v *T) error { return decodeJSON(codec, r.Value, v) }
	}
	return d
}

// decodeRecord makes the new record r a handler's own copy of raw.
func (d valueDecoder[T]) decodeRecord(ctx context.Context, r *Record[T], raw *Raw) error {
	copyEnvelope(r, raw)
	if _, isRaw := any(r).(*Raw); !isRaw { // a handler of bytes pays for no copy
		cloneKeyAndHeaders(r)
	}
	return d.decodeValue(ctx, raw, &r.Value)
}

// decodeValue decodes the value of raw into *v, which must be zero and stays so for a tombstone.
func (d valueDecoder[T]) decodeValue(ctx context.Context, raw *Raw, v *T) error {
	if raw.Tombstone {
		return nil
	}
	if err := d(ctx, raw, v); err != nil {
		return classifyDecodeError[T](ctx, "value", err)
	}
	return nil
}

package listener

import (
	"context"
	"reflect"
	"sync"

	"github.com/hark-go/hark/internal/jsoncodec"
)

// maxPooledValueBytes is the capacity above which a buffer does not return to valueBuffers.
const maxPooledValueBytes = 1 << 20

// valueBuffer holds a value that only a publisher reads, which copies it.
type valueBuffer struct{ data []byte }

var valueBuffers = sync.Pool{New: func() any { return new(valueBuffer) }}

// returnToPool ends the use of the value in b, which may be nil.
func (b *valueBuffer) returnToPool() {
	if b != nil && cap(b.data) <= maxPooledValueBytes {
		valueBuffers.Put(b)
	}
}

// messageEncoder encodes the messages of one Output for a publisher. It is immutable.
type messageEncoder[T any] struct {
	Output[T]

	// codec is nil unless the value is the default JSON and the Output's headers are valid.
	codec *jsoncodec.Codec[T]
}

func newMessageEncoder[T any](to Output[T]) *messageEncoder[T] {
	e := &messageEncoder[T]{Output: to.withDefaults()}
	_, isBytes := any(to).(Output[[]byte])
	_, isString := any(to).(Output[string])
	if to.Encoder == nil && !isBytes && !isString && validateMessage(new(to.newMessage())) == nil {
		e.codec = new(jsoncodec.For[T]())
	}
	return e
}

// completeMessage is [Output.Encode] into m, from newMessage. The caller returns the buffer to
// its pool once a publisher has copied m. hasHooks says whether ctx has publish hooks.
func (e *messageEncoder[T]) completeMessage(ctx context.Context, m *Message, v T, opts []SendOption, hasHooks bool) (_ *valueBuffer, err error) {
	// A user's function may keep what it is given, so it gets a copy of m and no pooled value.
	switch {
	case e.codec == nil || len(opts) > 0 || hasHooks:
		messageCopy := *m
		err = e.encodeMessage(ctx, &messageCopy, v, opts)
		*m = messageCopy
		return nil, err
	case e.Key != nil:
		messageCopy := *m
		if err = e.encodeKey(ctx, &messageCopy, v); err == nil {
			err = validateMessage(&messageCopy)
		}
		if err != nil {
			return nil, err
		}
		*m = messageCopy
	}
	buffer := valueBuffers.Get().(*valueBuffer)
	if buffer.data, err = e.codec.Append(buffer.data[:0], v); err != nil {
		return nil, newEncodeError(err, "a "+reflect.TypeFor[T]().String(), m.Topic)
	}
	m.Value = buffer.data
	return buffer, nil
}

package listener

import (
	"context"
	"reflect"

	"github.com/hark-go/hark/internal/redact"
)

// Validate has check called for each decoded value of type T, before the handler.
// Its error is a decode error: the record is dead-lettered at once with [ErrDecode],
// and only the dead letter has the error's text. Several checks run in order, up to
// the first error. None is called for a tombstone, but a pointer is nil for JSON's null.
//
//	listener.Validate(Order.Check)
//	listener.Validate(func(o Order) error { return validate.Struct(o) })
//
// If no handler of the container takes T, the container's error wraps [ErrConfig].
func Validate[T any](check func(T) error) Option {
	return func(s *settings) {
		t := reflect.TypeFor[T]()
		s.require(check != nil, "Validate: the function is nil")
		s.validators[t] = append(s.validators[t], check)
	}
}

// addValidators returns decode, followed by the checks that were given for T.
func addValidators[T any](b *binding, decode valueDecoder[T]) valueDecoder[T] {
	for _, validator := range b.settings.validators[reflect.TypeFor[T]()] {
		previous, check := decode, validator.(func(T) error)
		decode = func(ctx context.Context, r *Raw, v *T) error {
			if err := previous(ctx, r, v); err != nil {
				return err
			}
			if err := check(*v); err != nil {
				return redact.Errorf(err, "validation returned %T", err)
			}
			return nil
		}
	}
	return decode
}

package record

import (
	"errors"
	"fmt"
)

// The sentinel errors that package listener exports and documents.
var (
	ErrConfig         = errors.New("invalid configuration")
	ErrUnreachable    = errors.New("no broker is reachable")
	ErrTLS            = errors.New("TLS handshake failed")
	ErrAuthentication = errors.New("authentication failed")
	ErrAuthorization  = errors.New("not authorized")
	ErrUnsupported    = errors.New("not supported")
	ErrGroupKind      = errors.New("group ID is in use by another kind of group")

	ErrPanic         = errors.New("handler panicked")
	ErrDecode        = errors.New("cannot decode record")
	ErrTimeLimit     = errors.New("record was held past the handler time limit")
	ErrRejected      = errors.New("rejected by the handler")
	ErrDeliveryLimit = errors.New("delivery limit reached")

	ErrRunning        = errors.New("container is already running")
	ErrClosed         = errors.New("closed")
	ErrTooLarge       = errors.New("message is too large for the topic")
	ErrOutcomeUnknown = errors.New("the message may or may not be written")
	ErrRefused        = errors.New("the topic does not take this message")
)

// ErrThrottled is the failure of an attempt that a rate limit has requeued.
var ErrThrottled = errors.New("waiting for the rate limit")

// PanicError is a handler's recovered panic. It matches [ErrPanic].
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("%v: %v", ErrPanic, e.Value) }

// Is reports whether target is [ErrPanic].
func (e *PanicError) Is(target error) bool { return target == ErrPanic }

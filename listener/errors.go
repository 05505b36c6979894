package listener

import (
	"github.com/hark-go/hark/internal/record"
)

// Causes of a failed start, for errors.Is. Once a container runs, the same
// conditions are retried and show in its [Status].
var (
	ErrConfig         = record.ErrConfig         // a setting is invalid
	ErrUnreachable    = record.ErrUnreachable    // no broker responds
	ErrTLS            = record.ErrTLS            // the TLS handshake failed
	ErrAuthentication = record.ErrAuthentication // the broker refused the credentials
	ErrAuthorization  = record.ErrAuthorization  // an ACL is missing
	ErrUnsupported    = record.ErrUnsupported    // the broker or the engine lacks a feature
	ErrGroupKind      = record.ErrGroupKind      // the group ID is in use by another group type
)

// Failures that the container gives a record, as seen in events, dead letters
// and context.Cause.
var (
	ErrPanic         = record.ErrPanic         // the handler panicked
	ErrDecode        = record.ErrDecode        // the record cannot be decoded
	ErrTimeLimit     = record.ErrTimeLimit     // TimeLimit or Timeout elapsed
	ErrRejected      = record.ErrRejected      // the handler called Reject
	ErrDeliveryLimit = record.ErrDeliveryLimit // the record reached its delivery limit
	ErrCrashed       = record.ErrCrashed       // the record's attempts repeatedly ended the process
)

var (
	// ErrRunning is returned by Run when the container is running already.
	ErrRunning = record.ErrRunning

	// ErrClosed is returned by Poll, and wrapped by a [Sender], after Close.
	ErrClosed = record.ErrClosed

	// ErrTooLarge is wrapped by the error of a [Sender] or a [Reply] when the
	// broker refuses a message for its size.
	ErrTooLarge = record.ErrTooLarge
)

// ErrOutcomeUnknown is wrapped by the error of a write that ended before the
// broker's response: its context ended, it timed out, or the [Sender] was closed.
// The message may have been written or may still be, but never after a message
// with the same key that the same Sender is given later.
var ErrOutcomeUnknown = record.ErrOutcomeUnknown

// ErrRefused is wrapped by the error of a [Sender] or a [Reply] when the broker
// finds a message invalid, such as one with no key for a compacted topic, and by
// that of an [Encoder] that has no format for the message's topic.
var ErrRefused = record.ErrRefused

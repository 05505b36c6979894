package listener

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/deadletter"

	"github.com/hark-go/hark/internal/dispatch"

	"github.com/hark-go/hark/internal/failure"

	"github.com/hark-go/hark/internal/retry"
)

// Option configures a container. Where two options set the same value, the later applies.
type Option func(*settings)

// settings are the result of the options. They do not change once the container is built.
type settings struct {
	dispatch.Config
	middleware       []Middleware
	hasGuard         bool                   // one of middleware has a middlewareGuard
	decoders         map[reflect.Type]any   // a Decoder of the key's type
	validators       map[reflect.Type][]any // each a func(T) error, for the key's type T
	observers        []func(Event)
	publishHooks     []func(context.Context, *Message)
	validationErrors []error // may contain nil
}

const maxConcurrency = 100_000

func newSettings(opts []Option) *settings {
	s := &settings{decoders: map[reflect.Type]any{}, validators: map[reflect.Type][]any{}, Config: dispatch.Config{
		InitialConcurrency: 16,
		AttemptTimeout:     5 * time.Minute,
		WarnUnsettledAfter: 30 * time.Second,
		DrainTimeout:       20 * time.Second,
		BatchRecords:       500,
		BatchBytes:         8 << 20,
		BatchWait:          50 * time.Millisecond,
		Policy:             failure.Policy{Backoff: retry.ExponentialBackoff{Initial: 300 * time.Millisecond, Max: 10 * time.Second}},
		Topics:             deadletter.Topics{NameDeadLetterTopic: func(topic string) string { return topic + "-dlt" }},
	}}
	Options(opts...)(s)

	// These defaults depend on other options.
	s.StallAfter = cmp.Or(s.StallAfter, s.AttemptTimeout)
	if len(s.Topics.RetryDelays) > 0 {
		s.Policy.MaxAttempts = cmp.Or(s.Policy.MaxAttempts, 1)
	}
	s.Policy.MaxAttempts = cmp.Or(s.Policy.MaxAttempts, 5)
	return s
}

// require adds a validation error unless isValid.
func (s *settings) require(isValid bool, format string, args ...any) {
	if !isValid {
		s.validationErrors = append(s.validationErrors, fmt.Errorf(format, args...))
	}
}

// requirePositive adds a validation error for option unless d is positive, and returns d.
func (s *settings) requirePositive(option string, d time.Duration) time.Duration {
	s.require(d > 0, "%s must be positive, not %v", option, d)
	return d
}

// Options joins several options into one.
func Options(opts ...Option) Option {
	return func(s *settings) {
		for _, o := range opts {
			s.require(o != nil, "an option is nil")
			if o != nil {
				o(s)
			}
		}
	}
}

// Name names the container in logs and in its [Status]. The default is its group.
func Name(name string) Option { return func(s *settings) { s.Name = name } }

// Concurrency sets how many handlers may run at once, up to 100,000. The
// default is 16. See also [Container.SetConcurrency].
func Concurrency(n int) Option {
	return func(s *settings) {
		s.validationErrors = append(s.validationErrors, validateConcurrency(n))
		s.InitialConcurrency = n
	}
}

func validateConcurrency(n int) error {
	if n < 1 || n > maxConcurrency {
		return fmt.Errorf("concurrency must be from 1 to %d, not %d", maxConcurrency, n)
	}
	return nil
}

// TimeLimit sets the attempt timeout: how long one attempt may run or stay pending.
// After it, the attempt's context is cancelled and the attempt has failed. A handler
// that still does not return is abandoned five seconds later, and no longer counts
// towards the concurrency or the order. The default is 5 minutes.
func TimeLimit(d time.Duration) Option {
	return func(s *settings) { s.AttemptTimeout = s.requirePositive("TimeLimit", d) }
}

// WarnUnsettledAfter sets how long a record may stay pending before a warning
// and an [Unsettled] event name it. The default is 30 seconds.
func WarnUnsettledAfter(d time.Duration) Option {
	return func(s *settings) { s.WarnUnsettledAfter = s.requirePositive("WarnUnsettledAfter", d) }
}

// DrainTimeout sets how long running handlers have to finish at a shutdown or a
// revocation of partitions. Then their contexts are cancelled; one that ignores
// that may overlap with its record's next delivery. The default is 20 seconds.
func DrainTimeout(d time.Duration) Option {
	return func(s *settings) { s.DrainTimeout = s.requirePositive("DrainTimeout", d) }
}

// IdleAfter emits an [Idle] event after each period d with no record in flight.
func IdleAfter(d time.Duration) Option {
	return func(s *settings) { s.IdleAfter = s.requirePositive("IdleAfter", d) }
}

// StallAfter sets how long a partition may have records in flight and settle
// none before it is reported as stalled. The default is the [TimeLimit].
func StallAfter(d time.Duration) Option {
	return func(s *settings) { s.StallAfter = s.requirePositive("StallAfter", d) }
}

// BatchLimits bounds the batches of a [Batch] handler. One starts when it has
// this many records, when the next record would take it past this many bytes,
// or when its first record has waited this long. A zero leaves that limit as it
// is: by default 500 records, 8 MiB and 50 ms.
func BatchLimits(records, bytes int, wait time.Duration) Option {
	return func(s *settings) {
		s.require(records >= 0 && bytes >= 0 && wait >= 0, "BatchLimits must not be negative: %d records, %d bytes, %v", records, bytes, wait)
		s.require(records <= 1<<20, "BatchLimits: at most %d records, not %d", 1<<20, records)
		s.BatchRecords, s.BatchBytes, s.BatchWait = cmp.Or(records, s.BatchRecords), cmp.Or(bytes, s.BatchBytes), cmp.Or(wait, s.BatchWait)
	}
}

// Use adds middleware. The first one added is the outermost.
func Use(ms ...Middleware) Option {
	return func(s *settings) {
		for _, m := range ms {
			s.require(m != nil, "Use: a middleware is nil")
			if m != nil {
				s.middleware, s.hasGuard = append(s.middleware, guardMiddleware(m)), true
			}
		}
	}
}

// useUnguarded is Use for a middleware that never drops an error, and so needs no [middlewareGuard].
func useUnguarded(m Middleware) Option {
	return func(s *settings) { s.UseUnguarded(m) }
}

// UseUnguarded applies useUnguarded. It is exported for package telemetry, which
// reaches it through a type constraint.
func (s *settings) UseUnguarded(m Middleware) { s.middleware = append(s.middleware, m) }

// OnEvent adds an observer. Observers are called in order on one goroutine, and
// may call the container's methods. No event is dropped: while observers lag
// far behind, the container starts no handlers.
func OnEvent(observe func(Event)) Option {
	return func(s *settings) {
		s.require(observe != nil, "OnEvent: the observer is nil")
		s.observers = append(slices.Clip(s.observers), observe)
	}
}

// SettledEvents emits a [Settled] event for every record. It is meant for tests
// and audits: it costs more than an empty handler does.
func SettledEvents() Option { return func(s *settings) { s.EmitsSettled = true } }

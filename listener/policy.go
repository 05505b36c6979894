package listener

import (
	"slices"
	"time"

	"github.com/hark-go/hark/internal/deadletter"

	"github.com/hark-go/hark/internal/failure"

	"github.com/hark-go/hark/internal/retry"
)

// Recovery is what happens to a record whose attempts are exhausted.
type Recovery uint8

const (
	// DeadLetter writes the record to the dead-letter topic, and rejects it once
	// the broker has confirmed the write. It is the default.
	DeadLetter Recovery = Recovery(failure.DeadLetter)

	// Discard rejects the record with no dead letter: it is lost to this group.
	// The handler then also gets a share record's last delivery.
	Discard Recovery = Recovery(failure.Discard)

	// StopContainer releases the record and stops; Run returns the failure. A
	// record that the handler rejects, or that reaches the delivery limit, is
	// still dead-lettered.
	StopContainer Recovery = Recovery(failure.StopContainer)
)

// OnFailure sets what happens to a record whose attempts are exhausted.
func OnFailure(r Recovery) Option {
	return func(s *settings) {
		s.require(r <= StopContainer, "OnFailure: unknown recovery %d", r)
		s.Policy.Recovery, s.Topics.IsDiscarding = failure.Recovery(r), r == Discard
	}
}

// Attempts sets how often a failing record is tried in memory, the first attempt
// included. The default is 5, or 1 with [RetryTopics]. Attempts during an outage do
// not count, unless [StrictAttempts] is set.
func Attempts(n int) Option {
	return func(s *settings) {
		s.require(n >= 1, "Attempts must be at least 1, not %d", n)
		s.Policy.MaxAttempts = n
	}
}

// StrictAttempts dead-letters a record after its [Attempts], whatever happens to
// other records, so an outage moves the backlog to the dead-letter topic. Only
// ack.Outage and a [CircuitBreaker] then exempt an attempt. Batch jobs and
// [StopContainer] always work this way.
func StrictAttempts() Option { return func(s *settings) { s.Policy.IsStrict = true } }

// OutageStatus describes an outage: records keep failing and none succeeds, so only
// probes run. It is the zero value unless the problem [Outage] or [BreakerOpen] is raised.
type OutageStatus struct {
	IsActive     bool
	Since        time.Time
	FailingCount int       // records that have failed since the latest success; with a Breaker, its Failures
	ProbeCount   int       // probes so far
	NextProbe    time.Time // the earliest time of the next one
}

// Backoff sets the delay between attempts. It starts at first and doubles up to
// longest, with a jitter of 20%. The default is 300 ms to 10 s.
func Backoff(first, longest time.Duration) Option {
	return func(s *settings) {
		s.require(first > 0 && longest >= first, "Backoff needs 0 < first <= longest, not %v and %v", first, longest)
		s.Policy.Backoff = retry.ExponentialBackoff{Initial: first, Max: longest}
	}
}

// DeadLetterTopic names the dead-letter topic of each topic. The default adds
// "-dlt". A name that Kafka would refuse is an [ErrConfig]. With a subscription
// pattern, name is also called for topics that do not exist.
func DeadLetterTopic(name func(topic string) string) Option {
	return func(s *settings) {
		s.require(name != nil, "DeadLetterTopic: the function is nil")
		if name != nil {
			s.Topics.NameDeadLetterTopic = name
		}
	}
}

// RetryTopics retries a failed record once after each delay, from a retry topic,
// so that it holds no lock and blocks no partition meanwhile. Such a record
// is handled out of order. The topics are created at start: "<topic>-retry"
// if all delays are equal, else "<topic>-retry-<milliseconds>". The consumer
// group "<group>-retry" reads them. When the delays change or the option is
// removed, the group's earlier retry topics are still drained.
func RetryTopics(delays ...time.Duration) Option {
	return func(s *settings) {
		s.require(len(delays) > 0 && slices.Min(delays) >= time.Millisecond, "RetryTopics needs one or more delays of at least 1ms, not %v", delays)
		s.require(len(delays) == 0 || slices.Max(delays) <= deadletter.MaxRetryDelay, "RetryTopics needs delays of at most 50 years, not %v", delays)
		s.Topics.RetryDelays = slices.Clone(delays)
	}
}

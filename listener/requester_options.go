package listener

import (
	"fmt"
	"time"
)

// RequesterOption configures a [Requester].
type RequesterOption func(*requesterSettings)

type requesterSettings struct {
	replyTopic     string
	isTopicDerived bool
	replyPartition *int32
	callTimeout    time.Duration
	maxPending     int
	decoding       []Option

	validationErrors []error
}

func (s *requesterSettings) require(isValid bool, format string, args ...any) {
	if !isValid {
		s.validationErrors = append(s.validationErrors, fmt.Errorf(format, args...))
	}
}

// ReplyTopic names the topic of the replies, which must exist. The default is
// "<request topic>-replies", which is created if it is missing.
func ReplyTopic(name string) RequesterOption {
	return func(s *requesterSettings) { s.replyTopic, s.isTopicDerived = name, false }
}

// ReplyPartition requests all replies on one partition, and reads only that. By default
// a Requester reads all partitions, and skips the replies to other instances.
func ReplyPartition(partition int32) RequesterOption {
	return func(s *requesterSettings) {
		s.require(partition >= 0, "ReplyPartition must not be negative, but is %d", partition)
		s.replyPartition = &partition
	}
}

// ReplyDecoder sets the decoder of the replies. The default is that of a handler: see [JSON].
func ReplyDecoder[T any](d Decoder[T]) RequesterOption {
	return func(s *requesterSettings) { s.decoding = append(s.decoding, Decode(d)) }
}

// CallTimeout limits a call whose context has no deadline. The default is 30 seconds.
func CallTimeout(timeout time.Duration) RequesterOption {
	return func(s *requesterSettings) {
		s.require(timeout > 0, "CallTimeout must be positive, not %v", timeout)
		s.callTimeout = timeout
	}
}

// MaxPendingCalls limits the calls that wait for a reply. A further call sends
// its request once one of them has ended. The default is 10,000.
func MaxPendingCalls(n int) RequesterOption {
	return func(s *requesterSettings) {
		s.require(n >= 1, "MaxPendingCalls must be at least 1, not %d", n)
		s.maxPending = n
	}
}

package deadletter

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/redact"
	"github.com/hark-go/hark/internal/source"
)

// panicCause is the stored exception cause of a panic. It is part of the format.
const panicCause = "*listener.panicError"

// errRetryNotRenewed is the failure in the dead letter of a retry that its topic refuses for its size.
var errRetryNotRenewed = errors.New("the retry is due after its topic's retention, and is too large to be written again")

// PendingWrite is a failed record that is to be written to a dead-letter topic or
// a retry topic. One goroutine at a time may use it.
type PendingWrite struct {
	Err     error    // why the record failed
	TopicID [16]byte // of the record's topic; zero if it is unknown

	// The [Writer] sets these before each attempt.
	Topic  string
	Result Result

	record      *record.Raw
	sourceTopic string            // the listener's topic that the record first came from
	retryTopic  *source.TopicSpec // nil for a dead letter
	retry       Retry
	isRenewal   bool // it is a waiting retry that is written again unchanged
}

// Route is equal for the writes of one source topic that go to one topic.
type Route struct {
	sourceTopic string
	retryTopic  source.TopicSpec // zero for the dead-letter topic
}

// Route returns the current route of w.
func (w *PendingWrite) Route() Route {
	route := Route{sourceTopic: w.sourceTopic}
	if w.retryTopic != nil {
		route.retryTopic = *w.retryTopic
	}
	return route
}

// PlanDeadLetter returns the dead letter of r, a record or a retry of sourceTopic
// that failed with err at now.
func (t *Topics) PlanDeadLetter(r *record.Raw, sourceTopic string, err error, now time.Time) *PendingWrite {
	return &PendingWrite{Err: err, record: r, sourceTopic: sourceTopic, retry: Retry{Attempt: r.Attempt + 1, Due: now, Group: t.Group}}
}

// PlanRetry is PlanDeadLetter for the next retry topic of r, with a delay of at
// least minDelay. It returns nil if r has passed through all retry topics.
func (t *Topics) PlanRetry(r *record.Raw, sourceTopic string, err error, now time.Time, minDelay time.Duration) *PendingWrite {
	delayIndex := r.Attempt - 1
	if delayIndex >= len(t.RetryDelays) {
		return nil
	}
	delay := t.RetryDelays[delayIndex]
	write := t.PlanDeadLetter(r, sourceTopic, err, now.Add(max(delay, minDelay)))
	write.retryTopic = new(RetryTopic{sourceTopic, delay}.buildSpec(t.nameRetryTopic(sourceTopic, delayIndex)))
	return write
}

// PlanRenewal returns a write of waiting, a record of this topic with the headers
// retry, to the end of this topic.
func (r RetryTopic) PlanRenewal(waiting *record.Raw, retry Retry) *PendingWrite {
	return &PendingWrite{
		Err: errRetryNotRenewed, record: waiting, sourceTopic: r.Source,
		retryTopic: new(r.buildSpec(waiting.Topic)), retry: retry, isRenewal: true,
	}
}

// buildContent returns what to write, which is valid until the next use of builder.
func (w *PendingWrite) buildContent(topics *Topics, builder *headerBuilder) DeadLetter {
	r := w.record
	builder.reset(r.Headers)
	origin := Origin{
		Topic: r.Topic, TopicID: w.TopicID, Partition: r.Partition, Offset: r.Offset,
		Timestamp: r.Timestamp, LogAppendTime: r.LogAppendTime, Group: topics.Group,
	}
	switch {
	case w.isRenewal:
	case w.sourceTopic != r.Topic: // it is a retry, also if RetryTopics has since been removed
		builder.addRetryFailure(w.retry, describeError(w.Err))
	case len(topics.RetryDelays) == 0:
		builder.addDirectFailure(origin, describeError(w.Err))
	default:
		builder.addRetryOrigin(origin)
		builder.addRetryFailure(w.retry, describeError(w.Err))
	}
	return DeadLetter{Key: r.Key, Value: r.Value, Headers: builder.headers}
}

// failureTypes are the stored exception types. The last match applies.
var failureTypes = []struct {
	err  error
	name string
}{
	{record.ErrPanic, "hark.Panic"}, {record.ErrDecode, "hark.DecodeError"}, {record.ErrTimeLimit, "hark.TimeLimit"},
	{record.ErrRejected, "hark.Rejected"}, {record.ErrDeliveryLimit, "hark.DeliveryLimit"}, {record.ErrCrashed, "hark.Crashed"},
	{record.ErrSkipped, "hark.Skipped"},
}

// NameFailureType returns the stored exception type of err.
func NameFailureType(err error) string {
	for _, failureType := range slices.Backward(failureTypes) {
		if errors.Is(err, failureType.err) {
			return failureType.name
		}
	}
	return "hark.HandlerError"
}

// describeError fills Spring's exception headers from err.
func describeError(err error) Failure {
	failure := Failure{Type: NameFailureType(err), Cause: nameCause(err), Message: redact.Detail(err)}
	failure.Stack = failure.Message
	if panicErr, ok := errors.AsType[*record.PanicError](err); ok {
		failure.Stack += "\n" + string(panicErr.Stack)
	}
	return failure
}

// nameCause returns the Go type of the innermost error of err. Of joined errors
// it follows the last.
func nameCause(err error) (name string) {
	for err != nil {
		name = reflect.TypeOf(err).String()
		switch node := err.(type) { //nolint:errorlint // only this node is examined
		case *record.PanicError:
			return panicCause
		case interface{ Unwrap() []error }:
			branches := node.Unwrap()
			if len(branches) == 0 {
				return name
			}
			err = branches[len(branches)-1]
		default:
			err = errors.Unwrap(err)
		}
	}
	return name
}

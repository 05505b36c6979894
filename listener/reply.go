package listener

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/topicname"
)

// The headers of a request, as Spring names and encodes them.
const (
	ReplyTopicHeader     = "kafka_replyTopic"     // UTF-8
	ReplyPartitionHeader = "kafka_replyPartition" // big-endian int32
	CorrelationHeader    = "kafka_correlationId"  // any bytes; a Sender writes a UUID's 16
)

// ErrNoReply is returned by the handler of a [Reply] to accept its record and
// write nothing.
var ErrNoReply = errors.New("no reply")

// CorrelationID returns the ID that [Sender.Request] or Spring gave a request
// and its reply.
func CorrelationID[T any](r *Record[T]) (uuid.UUID, bool) {
	value, _ := r.Header(CorrelationHeader)
	id, err := uuid.FromBytes(value)
	return id, err == nil
}

// Reply is a [Handler] whose result is written to a topic. The next record is handled
// meanwhile, but a record is accepted only after the broker has confirmed its reply. A
// failed write is retried in order, without running Handle again. After a crash or
// a lost partition, a reply may be written more than once.
type Reply[In, Out any] struct {
	Handle func(ctx context.Context, r *Record[In]) (Out, error)

	// To describes the reply. With no Topic, it goes to the topic and partition
	// that the request names, and a request that names none is dead-lettered. It
	// has the request's correlation ID and, unless To.Key is set, its key.
	To Output[Out]

	// AllowedTopics are the topics that a request may name, where "*" stands for
	// any characters, as in "quotes.reply.*". A request that names another is
	// dead-lettered without running Handle. Set either this or To.Topic.
	AllowedTopics []string
}

func (h Reply[In, Out]) bind(b *binding) Next {
	b.requireHandler(h.Handle != nil)
	allowed, err := compileAllowedTopics(h.To.Topic, h.AllowedTopics)
	b.validationErrors = append(b.validationErrors, err)
	if !slices.Contains(h.AllowedTopics, "*") { // which would exclude every topic from a pattern
		b.declareOutput(allowed.MatchString)
	}
	isAllowed, writer := allowed.Match, newReplyWriter(b, h.To)
	b.settings.observers = append(b.settings.observers, newFailureReplier(b.publisher, isAllowed))
	return adaptRecordHandler(b, func(ctx context.Context, r *Record[In]) error {
		m := writer.to.newMessage()
		if err := addressReply(&m, r, isAllowed); err != nil {
			return holdBack(ack.Permanent(err))
		}
		result, err := h.Handle(ctx, r)
		if err != nil {
			if errors.Is(err, ErrNoReply) {
				return nil
			}
			return err
		}
		return holdBack(writer.writeReply(ctx, &m, result))
	})
}

// compileAllowedTopics returns an expression that matches the topics that a
// [Reply] may write to.
func compileAllowedTopics(fixedTopic string, globs []string) (*regexp.Regexp, error) {
	var validationErrors []error
	switch {
	case fixedTopic != "" && len(globs) > 0:
		validationErrors = append(validationErrors, errors.New("the Reply has both To.Topic and AllowedTopics: remove one"))
	case fixedTopic != "":
		globs = []string{fixedTopic}
	case len(globs) == 0:
		validationErrors = append(validationErrors, errors.New(`the Reply has no destination: set To.Topic, or list the reply topics that requests may name in AllowedTopics, such as "quotes" or "quotes.*"`))
	}
	var alternatives []string
	for _, glob := range globs {
		name := glob
		if fixedTopic == "" {
			name = strings.ReplaceAll(glob, "*", "_")
		}
		if err := topicname.Validate(name); err != nil {
			validationErrors = append(validationErrors, fmt.Errorf("reply topic %q: %w", glob, err))
			continue
		}
		alternatives = append(alternatives, strings.NewReplacer(".", `\.`, "*", ".*").Replace(glob))
	}
	return regexp.MustCompile("^(?:" + strings.Join(alternatives, "|") + ")$"), errors.Join(validationErrors...)
}

// addressReply makes m the reply to r.
func addressReply[T any](m *Message, r *Record[T], isAllowed func(topic []byte) bool) error {
	m.Key = r.Key
	if id, ok := r.Header(CorrelationHeader); ok {
		m.Headers = append(m.Headers, Header{CorrelationHeader, id})
	}
	if m.Topic != "" {
		return nil
	}
	topic, _ := r.Header(ReplyTopicHeader)
	switch {
	case len(topic) == 0:
		return fmt.Errorf("the request has no header %s, and the Reply has no To.Topic", ReplyTopicHeader)
	case topicname.Validate(string(topic)) != nil || !isAllowed(topic):
		return fmt.Errorf("%w: header %s names none of the Reply's AllowedTopics", ErrRefused, ReplyTopicHeader)
	}
	m.Topic = string(topic)
	if partition, ok := r.Header(ReplyPartitionHeader); ok {
		if len(partition) != 4 {
			return fmt.Errorf("header %s has %d bytes, not the 4 of an int32", ReplyPartitionHeader, len(partition))
		}
		m.Partition = new(int32(binary.BigEndian.Uint32(partition)))
	}
	return nil
}

// classifyReplyError marks the error of a write. A failure of a fixed topic
// would fail every record, so it is an outage. A topic that a request names may
// never exist, and must not block the other requests indefinitely.
func classifyReplyError(ctx context.Context, err error, fixedTopic bool) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("replying: %w", err)
	switch {
	case isInvalidMessage(err), errors.Is(err, ErrConfig) && !fixedTopic:
		return ack.Permanent(err)
	case ctx.Err() != nil: // the handler may have caused the timeout itself
		return err
	case fixedTopic, errors.Is(err, ErrOutcomeUnknown), errors.Is(err, ErrUnreachable), errors.Is(err, ErrAuthentication), errors.Is(err, ErrTLS):
		return ack.Outage(err)
	}
	return err
}

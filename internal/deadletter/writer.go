package deadletter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const (
	ensureTimeout = 15 * time.Second
	minPartSize   = 256 // bytes
)

// Result says what a successful write did.
type Result uint8

// The results.
const (
	WroteDeadLetter Result = iota
	WroteRetry
	RenewedRetry
	WroteNothing // the record is in a dead-letter topic already
)

// Writer writes the dead letters and retries of one listener, and creates their
// topics. It is safe for concurrent use.
type Writer struct {
	publisher    source.Publisher
	topics       *Topics
	log          *zap.Logger
	warnedTopics sync.Map // those for which warnConfigUnknown has logged
}

// NewWriter returns a Writer that writes to topics through publisher.
func NewWriter(publisher source.Publisher, topics *Topics, log *zap.Logger) *Writer {
	return &Writer{publisher: publisher, topics: topics, log: log}
}

// EnsureRetryTopics creates the retry topics that are missing.
func (w *Writer) EnsureRetryTopics(ctx context.Context) error {
	for name, topic := range w.topics.MapRetryTopics() {
		if _, err := w.publisher.Ensure(ctx, topic.buildSpec(name)); err != nil {
			return fmt.Errorf("retry topic %q: %w", name, err)
		}
	}
	return nil
}

// PrepareDeadLetterTopic creates the dead-letter topic of sourceTopic, so that a
// later Write takes one request. That Write reports any failure.
func (w *Writer) PrepareDeadLetterTopic(ctx context.Context, sourceTopic string) {
	_, _ = w.ensureTopic(ctx, w.topics.buildDeadLetterSpec(sourceTopic))
}

// buildSpec describes the topic of route.
func (w *Writer) buildSpec(route Route) source.TopicSpec {
	if route.retryTopic.Name != "" {
		return route.retryTopic
	}
	return w.topics.buildDeadLetterSpec(route.sourceTopic)
}

// selectResult sets the Topic and the Result of write, whose route has topic.
func (w *Writer) selectResult(write *PendingWrite, topic string) {
	write.Topic = topic
	switch {
	case write.isRenewal:
		write.Result = RenewedRetry
	case write.retryTopic != nil:
		write.Result = WroteRetry
	case w.isOwnDeadLetter(write.record, topic): // a listener that reads these would otherwise loop indefinitely
		write.Result = WroteNothing
	default:
		write.Result = WroteDeadLetter
	}
}

// isOwnDeadLetter reports whether r is in a dead-letter topic, and either that is topic or r has failed in this group.
func (w *Writer) isOwnDeadLetter(r *record.Raw, topic string) bool {
	origin, _, ok := ReadHeaders(r.Headers)
	return ok && r.Topic == w.topics.NameDeadLetterTopic(origin.Topic) && (topic == r.Topic || HasFailedInGroup(r.Headers, w.topics.Group))
}

// EnqueueAll queues writes in order, as source.Publisher.Enqueue does, each with the
// observer at its index. route is the [PendingWrite.Route] of all. A write that is
// completed with an error needs Write. If the topic cannot be prepared, EnqueueAll
// returns that error and the number of writes before it.
func (w *Writer) EnqueueAll(ctx context.Context, route Route, writes []*PendingWrite, observers []source.WriteObserver) (int, error) {
	var info source.TopicInfo
	spec, isPrepared := w.buildSpec(route), false
	var builder headerBuilder // Enqueue copies each result
	for i, write := range writes {
		w.selectResult(write, spec.Name)
		if write.Result == WroteNothing {
			observers[i].Complete(nil)
			continue
		}
		var err error
		if !isPrepared {
			if info, err = w.ensureTopic(ctx, spec); err != nil {
				return i, err
			}
			isPrepared = true
		}
		content := write.buildContent(w.topics, &builder)
		if info.Compacted {
			content = ReplaceKey(content)
		}
		if observers[i].IsCancelled() {
			err = context.Canceled
		} else {
			err = w.publisher.Enqueue(ctx, content.buildMessage(spec.Name, &write.record.Partition), observers[i])
		}
		if err != nil {
			observers[i].Complete(err)
		}
	}
	return len(writes), nil
}

// RecreateTopic creates the topic of route, which may have been deleted.
func (w *Writer) RecreateTopic(ctx context.Context, route Route) error {
	_, err := w.ensureTopic(ctx, w.buildSpec(route))
	return err
}

// Write makes one attempt at write, and waits for it. It turns a retry that is too
// large for its topic into a dead letter, and splits a dead letter that is too large.
func (w *Writer) Write(ctx context.Context, write *PendingWrite) error {
	spec := w.buildSpec(write.Route())
	w.selectResult(write, spec.Name)
	if write.Result == WroteNothing {
		return nil
	}
	content, partition := write.buildContent(w.topics, new(headerBuilder)), write.record.Partition
	err := w.publishWhole(ctx, spec, partition, content)
	if write.retryTopic != nil && errors.Is(err, record.ErrTooLarge) {
		write.retryTopic, write.isRenewal = nil, false
		return w.Write(ctx, write)
	}
	for size := content.Size() / 2; errors.Is(err, record.ErrTooLarge) && size >= minPartSize; size /= 2 {
		err = w.publishParts(ctx, spec, partition, Split(content, size))
	}
	return err
}

// ensureTopic is Publisher.Ensure with a timeout. Publish gets none: it has its
// own, and an earlier cancellation would only queue duplicates.
func (w *Writer) ensureTopic(ctx context.Context, spec source.TopicSpec) (source.TopicInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	info, err := w.publisher.Ensure(ctx, spec)
	if err == nil && info.ConfigUnknown && !info.Compacted {
		w.warnConfigUnknown(spec.Name)
	}
	return info, err
}

// publishWhole writes content as one record, with its key replaced if the topic is compacted.
func (w *Writer) publishWhole(ctx context.Context, spec source.TopicSpec, partition int32, content DeadLetter) error {
	info, err := w.ensureTopic(ctx, spec)
	if err != nil {
		return err
	}
	if !info.Compacted {
		// A topic that refuses a null key is compacted, whatever info says.
		err := w.publishRecord(ctx, spec.Name, partition, content)
		if content.Key != nil || !errors.Is(err, record.ErrRefused) {
			return err
		}
	}
	return w.publishRecord(ctx, spec.Name, partition, ReplaceKey(content))
}

// publishParts writes parts to one partition, which their keys would not select.
func (w *Writer) publishParts(ctx context.Context, spec source.TopicSpec, partition int32, parts []DeadLetter) error {
	info, err := w.ensureTopic(ctx, spec)
	if err != nil {
		return err
	}
	partition %= int32(max(info.PartitionCount, 1))
	for _, part := range parts {
		if err := w.publishRecord(ctx, spec.Name, partition, part); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) publishRecord(ctx context.Context, topic string, partition int32, content DeadLetter) error {
	return w.publisher.Publish(ctx, content.buildMessage(topic, &partition))
}

func (content DeadLetter) buildMessage(topic string, partition *int32) record.Message {
	return record.Message{Topic: topic, Partition: partition, Key: content.Key, Value: content.Value, Headers: content.Headers}
}

// warnConfigUnknown logs once for each topic.
func (w *Writer) warnConfigUnknown(topic string) {
	if _, isLogged := w.warnedTopics.LoadOrStore(topic, true); !isLogged {
		w.log.Warn("cannot read the topic's cleanup.policy and retention, and assumes that it is not compacted: grant DescribeConfigs on it",
			zap.String("topic", topic))
	}
}

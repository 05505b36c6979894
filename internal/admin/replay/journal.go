package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/compacted"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

// journal stores one dead-letter topic's history and lock in a compacted topic. It
// is safe for concurrent use.
type journal struct {
	name, deadLetterTopic string

	client   *kgo.Client // its own, so that a write of records delays no heartbeat
	topic    *compacted.Topic
	throttle *kafka.ThrottleDeadline

	mu     sync.Mutex // guards the fields below, and is held during a read of the topic
	reader *compacted.Reader
	state  journalState
}

// openJournal returns a journal in the topic called name. The caller must close it.
func openJournal(name, deadLetterTopic string, throttle *kafka.ThrottleDeadline, opts []kgo.Opt) (*journal, error) {
	client, err := kafka.NewClient(nil, slices.Concat(opts, []kgo.Opt{kgo.WithHooks(throttle), kgo.MetadataMinAge(100 * time.Millisecond)})...)
	if err != nil {
		return nil, err
	}
	j := &journal{name: name, deadLetterTopic: deadLetterTopic, client: client, throttle: throttle, state: journalState{deadLetterTopic: deadLetterTopic}}
	j.topic = compacted.NewTopic(client, compacted.Config{
		Name: name, Isolation: kafka.ReadCommitted, RetryReads: true,
		WriteTimeout: 24 * time.Hour, // appendRecord's timeout applies, which excludes throttle time
	})
	// The state is kept if the topic is truncated or recreated, so that the holder keeps its lease.
	j.reader = j.topic.NewReader(j.state.applyRecord, func() {})
	return j, nil
}

func (j *journal) close() { j.client.Close() }

// ensureTopic creates the topic if it is missing, and otherwise checks that it is compacted.
func (j *journal) ensureTopic(ctx context.Context) error {
	err := j.topic.Ensure(ctx)
	if _, ok := errors.AsType[*compacted.PolicyError](err); ok {
		err = errors.New("the topic is not compacted: choose another, or set its cleanup.policy to compact")
	}
	return j.wrapError(err)
}

func (j *journal) currentState() journalState {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

// readToEnd returns the state at the end of the topic. A missing topic has no records.
func (j *journal) readToEnd(ctx context.Context) (journalState, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.reader.ReadToEnd(ctx); err != nil && !compacted.IsMissing(err) {
		return journalState{}, j.wrapError(err)
	}
	return j.state, nil
}

// appendRecord writes r, and returns a state that includes it.
func (j *journal) appendRecord(ctx context.Context, r compacted.Record) (journalState, error) {
	ctx, cancel := j.throttle.WithTimeout(ctx, producer.DeliveryTimeout)
	defer cancel()
	// A broker with stale metadata may report an existing topic as unknown.
	policy := retry.Policy{IsPermanent: func(err error) bool { return !errors.Is(err, kerr.UnknownTopicOrPartition) }}
	var offset int64
	err := retry.Do(ctx, policy, func(ctx context.Context) (err error) {
		offset, err = j.topic.Append(ctx, r)
		return err
	})
	if err != nil {
		return journalState{}, j.wrapError(err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.reader.ReadThrough(ctx, offset); err != nil {
		return journalState{}, j.wrapError(err)
	}
	return j.state, nil
}

// wrapError adds the journal's name to an error that has passed [kafka.Classify], and keeps nil.
func (j *journal) wrapError(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, record.ErrAuthorization) {
		err = fmt.Errorf("%w (grant Read, Write and Create on it, or choose another)", err)
	}
	return fmt.Errorf("the replay journal %q: %w", j.name, err)
}

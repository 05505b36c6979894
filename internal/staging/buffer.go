// Package staging keeps the messages of an attempt in memory until they can join a Kafka transaction.
//
//	publisher = staging.WrapPublisher(publisher, brokers)
//	buffer := &staging.Buffer{Transactions: transactions}
//	err := publisher.Publish(staging.WithBuffer(ctx, buffer), message) // writes nothing
//	messages := buffer.TakeMessages()
package staging

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

var errAttemptEnded = fmt.Errorf("%w: the attempt whose context was used has ended", ack.ErrSettled)

// ContextKey is the context key of a *[Buffer].
type ContextKey struct{}

// WithBuffer returns a context whose messages go to b.
func WithBuffer(ctx context.Context, b *Buffer) context.Context {
	return context.WithValue(ctx, ContextKey{}, b)
}

// FindBuffer returns nil unless ctx is that of an attempt in a transactional listener.
func FindBuffer(ctx context.Context) *Buffer {
	b, _ := ctx.Value(ContextKey{}).(*Buffer)
	return b
}

// Buffer has the messages of one attempt, or is a scope within one. It is safe for
// concurrent use once its exported fields are set.
type Buffer struct {
	Transactions *source.Transactions
	Refusals     []Refusal // from earlier attempts at the same record

	parent *Buffer // nil unless it is a scope, whose messages are in parent

	mu              sync.Mutex // guards the fields below, and those of its scopes
	isClosed        bool
	hasPartialBatch bool
	messages        []record.Message
	scopes          []*Buffer         // of each of messages; nil until a scope has one
	firstMessage    [1]record.Message // saves an allocation
}

// OpenScope returns a buffer whose messages are those of b, unless they are rolled back.
func (b *Buffer) OpenScope() *Buffer { return &Buffer{parent: b.getRoot()} }

func (b *Buffer) getRoot() *Buffer {
	if b.parent != nil {
		return b.parent
	}
	return b
}

// RollBack drops the messages of the scope b, and fails later ones. isBatch says that
// they may be those of several records, of which some have succeeded.
func (b *Buffer) RollBack(isBatch bool) {
	root := b.parent
	root.mu.Lock()
	defer root.mu.Unlock()
	b.isClosed = true
	for i, scope := range slices.Backward(root.scopes) {
		if scope == b {
			root.messages, root.scopes = slices.Delete(root.messages, i, i+1), slices.Delete(root.scopes, i, i+1)
			root.hasPartialBatch = root.hasPartialBatch || isBatch
		}
	}
}

// HasPartialBatch reports whether RollBack has dropped messages of a batch.
func (b *Buffer) HasPartialBatch() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.hasPartialBatch
}

// TakeMessages returns the messages of b, which is not a scope, and fails later ones.
func (b *Buffer) TakeMessages() (messages []record.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	messages, b.messages, b.scopes, b.isClosed = b.messages, nil, nil, true
	return messages
}

// addMessage adds a copy of m, which is for the cluster of brokers.
func (b *Buffer) addMessage(ctx context.Context, m *record.Message, brokers []string) error {
	root := b.getRoot()
	if err := root.checkMessage(ctx, m, brokers); err != nil {
		return err
	}
	CloneContent(m)
	root.mu.Lock()
	defer root.mu.Unlock()
	if root.isClosed || b.isClosed {
		return fmt.Errorf("writing to topic %q: %w", m.Topic, errAttemptEnded)
	}
	if root.messages == nil {
		root.messages = root.firstMessage[:0]
	}
	if b != root || root.scopes != nil {
		root.scopes = append(append(root.scopes, make([]*Buffer, len(root.messages)-len(root.scopes))...), b)
	}
	root.messages = append(root.messages, *m)
	return nil
}

func (b *Buffer) checkMessage(ctx context.Context, m *record.Message, brokers []string) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("writing to topic %q: %w", m.Topic, err)
	}
	if !slices.ContainsFunc(brokers, func(address string) bool { return slices.Contains(b.Transactions.Brokers, address) }) {
		return ack.Outage(fmt.Errorf("writing to topic %q: %w: a transaction covers one cluster, and the Sender's Brokers have no address in "+
			"common with the listener's: use the same Brokers, or send outside the transaction with a context that is not the handler's",
			m.Topic, record.ErrConfig))
	}
	if err := FindRefusal(b.Refusals, m); err != nil {
		return err
	}
	return b.Transactions.Topics.CheckTopic(ctx, m.Topic)
}

// CloneContent makes m share no memory with its sender or with fetched records.
func CloneContent(m *record.Message) {
	data := make([]byte, 0, MeasureContent(m))
	cloneBytes := func(field []byte) []byte {
		if field == nil {
			return nil
		}
		data = append(data, field...)
		return data[len(data)-len(field):]
	}
	m.Key, m.Value, m.Headers = cloneBytes(m.Key), cloneBytes(m.Value), slices.Clone(m.Headers)
	for i := range m.Headers {
		m.Headers[i].Value = cloneBytes(m.Headers[i].Value)
	}
	if m.Partition != nil {
		m.Partition = new(*m.Partition)
	}
}

// MeasureContent returns the number of bytes in the key, value and headers of m.
func MeasureContent(m *record.Message) int {
	byteCount := len(m.Key) + len(m.Value)
	for _, header := range m.Headers {
		byteCount += len(header.Key) + len(header.Value)
	}
	return byteCount
}

// Refusal describes a message that a broker has refused, so that the next attempt at its
// record gets the error at once. That attempt need not produce the same bytes.
type Refusal struct {
	topic     string
	byteCount int
	hasKey    bool
	err       error
}

// NewRefusal describes m, which a broker has refused with err.
func NewRefusal(m *record.Message, err error) Refusal {
	return Refusal{m.Topic, MeasureContent(m), m.Key != nil, err}
}

// FindRefusal returns the error of the first of refusals that m resembles, or nil.
func FindRefusal(refusals []Refusal, m *record.Message) error {
	for _, refusal := range refusals {
		isSimilar := refusal.hasKey == (m.Key != nil)
		if errors.Is(refusal.err, record.ErrTooLarge) {
			isSimilar = MeasureContent(m) >= refusal.byteCount-refusal.byteCount/16
		}
		if isSimilar && refusal.topic == m.Topic {
			return refusal.err
		}
	}
	return nil
}

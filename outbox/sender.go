package outbox

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/topicname"
	"github.com/hark-go/hark/listener"
)

// maxInsertMessages keeps a statement within every database's limit on parameters.
const maxInsertMessages = 100

// Sender stores values of type T in an outbox, as the messages that a listener.Sender
// would write. It has no connection of its own, and is safe for concurrent use.
//
// The messages of a key are published in the order in which they were stored, if they
// are in one transaction, or if each transaction commits before the next one stores its
// message. For that, lock or update the key's own row before Send.
type Sender[Tx comparable, T any] struct {
	box    *Outbox[Tx]
	output listener.Output[T]
}

// NewSender returns a Sender to to.Topic, which must exist: the relay never creates it.
func NewSender[Tx comparable, T any](box *Outbox[Tx], to listener.Output[T]) *Sender[Tx, T] {
	return &Sender[Tx, T]{box, to}
}

// Send stores v in tx, a transaction in the outbox's database. After an error, roll tx back.
func (s *Sender[Tx, T]) Send(ctx context.Context, tx Tx, v T, opts ...listener.SendOption) error {
	return s.SendBatch(ctx, tx, []T{v}, opts...)
}

// SendBatch is [Sender.Send] for each of values, in fewer statements. opts apply to each.
func (s *Sender[Tx, T]) SendBatch(ctx context.Context, tx Tx, values []T, opts ...listener.SendOption) error {
	messages := make([]listener.Message, len(values))
	for i, v := range values {
		var err error
		if messages[i], err = s.output.Encode(ctx, v, opts...); err != nil {
			return err
		}
	}
	return s.box.storeMessages(ctx, tx, messages)
}

// Delete stores a tombstone for key.
func (s *Sender[Tx, T]) Delete(ctx context.Context, tx Tx, key []byte, opts ...listener.SendOption) error {
	if key == nil {
		return fmt.Errorf("%w: a tombstone for topic %q needs a key", listener.ErrConfig, s.output.Topic)
	}
	tombstones := listener.Output[[]byte]{Topic: s.output.Topic, TypeID: s.output.TypeID, Headers: s.output.Headers}
	return NewSender(s.box, tombstones).Send(ctx, tx, nil, append([]listener.SendOption{listener.WithKey(key)}, opts...)...)
}

func (box *Outbox[Tx]) storeMessages(ctx context.Context, tx Tx, messages []listener.Message) error {
	if err := box.validate(); err != nil {
		return err
	}
	if tx == *new(Tx) {
		return fmt.Errorf("outbox: %w: the transaction is nil", listener.ErrConfig)
	}
	args := make([]any, 0, len(messages)*messageColumnCount)
	for i := range messages {
		m := &messages[i]
		for _, hook := range box.settings.publishHooks {
			hook(ctx, m)
		}
		if err := topicname.Validate(m.Topic); err != nil {
			return fmt.Errorf("outbox: %w: Output.Topic: %w", listener.ErrConfig, err)
		}
		// The header would be that of another message, from which it was copied.
		m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h listener.Header) bool { return h.Key == IDHeader })
		messageID, err := uuid.NewV7() // ordered by time, so that an inbox inserts at the end of its index
		if err != nil {
			return fmt.Errorf("outbox: generating a message ID: %w", err)
		}
		args = appendArguments(args, messageID.String(), m)
	}
	if err := box.ensureTablesIn(ctx, tx); err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	for chunk := range slices.Chunk(args, maxInsertMessages*messageColumnCount) {
		text := box.schema.insertOne
		if len(chunk) > messageColumnCount {
			text = box.schema.buildInsert(len(chunk) / messageColumnCount)
		}
		if err := box.db.ExecuteIn(ctx, tx, sqldialect.Statement{Text: text, Args: chunk}); err != nil {
			box.schema.tables.SetVerified(false)
			return fmt.Errorf("outbox: storing a message in table %s: %w", box.schema.messagesTable, err)
		}
	}
	return nil
}

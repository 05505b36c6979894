package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/transaction"
)

const (
	// idleMargin is how long after the attempt timeout the database ends a transaction.
	idleMargin = time.Second

	// maxExemptAttempt is the last attempt whose timeout a wait for the database can exempt.
	maxExemptAttempt = 3

	// duplicateWindow is for how long after one duplicate others are expected. It limits
	// the unique violations, each of which costs a rollback and a line in the database's log.
	duplicateWindow = 10 * time.Second
)

// transactor is the transaction.Transactor of one listener. It is safe for concurrent use.
type transactor[Tx any] struct {
	box        *Inbox[Tx]
	identifier *identifier
	inserts    insertStatements

	duplicateAt atomic.Pointer[time.Time] // of the latest existing mark or failed insert; nil before the first
}

func (box *Inbox[Tx]) newTransactor(config *dispatch.Config) (transaction.Transactor, error) {
	if box == nil {
		return nil, errors.New("the inbox is nil")
	}
	if box.configErr != nil {
		return nil, box.configErr
	}
	identifier := &identifier{group: config.Topics.Group, findMessageID: box.settings.findMessageID}
	for _, topic := range config.Topics.Sources {
		identifier.loadScopes(topic)
	}
	p := &pruner{
		config: config, settings: box.settings, schema: box.schema, identifier: identifier,
		executeStatement: box.db.Execute, ensureTables: box.EnsureTables,
	}
	config.Observers = append(config.Observers, p.observeEvent)
	idleTimeout := max(config.AttemptTimeout, config.AttemptTimeout+idleMargin) // the sum may overflow
	return &transactor[Tx]{box: box, identifier: identifier, inserts: box.schema.buildInsertStatements(idleTimeout)}, nil
}

func (t *transactor[Tx]) NewTransaction(ctx context.Context, records []*record.Raw) (transaction.Transaction, []*record.Raw, error) {
	marks, distinct, err := newMarkSet(records, func(r *record.Raw) identity {
		return t.identifier.identifyRecord(r, dispatch.FindTopicID(ctx, r))
	})
	return &markTransaction[Tx]{transactor: t, ctx: ctx, marks: marks, attempt: records[0].Attempt}, distinct, err
}

func (*transactor[Tx]) IsFatal(error) bool                 { return false }
func (*transactor[Tx]) ReportFailure([]*record.Raw, error) {}

// markTransaction is the transaction.Transaction of one attempt, which owns it.
//
// It inserts the marks before the handler runs. So a second member with the same record
// waits for the first one's outcome, and an attempt after a commit with an unknown
// outcome finds out what that was.
type markTransaction[Tx any] struct {
	*transactor[Tx]
	ctx     context.Context // of the attempt
	marks   *markSet
	attempt int
	session sqldialect.Session[Tx] // nil until the transaction has begun
}

type transactionKey struct{}

// findTransaction returns the transaction from the context of a handler.
func findTransaction[Tx any](ctx context.Context) *markTransaction[Tx] {
	return ctx.Value(transactionKey{}).(*markTransaction[Tx])
}

func (t *markTransaction[Tx]) Begin() (context.Context, error) {
	if err := t.box.EnsureTables(t.ctx); err != nil {
		return nil, ack.Outage(fmt.Errorf("inbox: %w", err))
	}
	if !t.tryInsertAll() {
		for _, group := range groupMarks(t.marks.sorted) {
			if err := t.insertMarks(group); err != nil {
				t.box.schema.tables.SetVerified(false)
				t.releaseSession()
				return nil, ack.Outage(fmt.Errorf("inbox: marking records in table %s: %w", t.box.schema.marksTable, err))
			}
		}
	}
	return context.WithValue(context.Background(), transactionKey{}, t), nil
}

// tryInsertAll inserts all marks or none, unless duplicates are expected. An INSERT without
// ON CONFLICT searches the index once instead of twice, and logs no confirmation for each row.
// After any error insertMarks finds out whether a mark exists or the database has failed.
func (t *markTransaction[Tx]) tryInsertAll() (isInserted bool) {
	if duplicateAt := t.duplicateAt.Load(); duplicateAt != nil && time.Since(*duplicateAt) < duplicateWindow {
		return false
	}
	for _, group := range groupMarks(t.marks.sorted) {
		if t.executeStatement(t.inserts.all.bindMarks(group)) != nil {
			t.duplicateAt.Store(new(time.Now()))
			t.releaseSession()
			return false
		}
	}
	for _, m := range t.marks.sorted {
		m.isNew = true
	}
	return true
}

// bindMarks returns s with the arguments for group, a result of groupMarks.
func (s insertStatement) bindMarks(group []*mark) sqldialect.Statement {
	text, keys := s.one, group[0].key
	if len(group) > 1 {
		text, keys = s.many, formatKeys(group)
	}
	return sqldialect.Statement{Text: text, Args: []any{group[0].scope, group[0].topicID, keys}}
}

// executeStatement runs s in the transaction, which it begins if necessary.
func (t *markTransaction[Tx]) executeStatement(s sqldialect.Statement) (err error) {
	if t.session == nil {
		t.session, err = t.box.db.Begin(t.ctx, s)
		return err
	}
	return t.box.db.ExecuteIn(t.ctx, t.session.Tx(), s)
}

// insertMarks inserts the missing marks of group, a result of groupMarks, and refreshes the
// others: the copy that is being handled may stay in Kafka for longer than the first.
func (t *markTransaction[Tx]) insertMarks(group []*mark) error {
	existing, err := t.insertMissing(group)
	if err != nil || len(existing) == 0 {
		return err
	}
	t.duplicateAt.Store(new(time.Now()))
	var ofOtherTopic []*mark
	err = t.executeStatement(sqldialect.Statement{
		Text: t.box.schema.refreshMarks, Args: []any{group[0].scope, formatKeys(existing)},
		ReadRow: func(row sqldialect.Row) error {
			var key string
			var topicID int64
			err := row.Scan(&key, &topicID)
			if m := findMark(existing, key); m != nil && m.isOtherTopic(topicID) {
				ofOtherTopic = append(ofOtherTopic, m)
			}
			return err
		},
	})
	if err != nil || len(ofOtherTopic) == 0 {
		return err
	}
	for _, m := range ofOtherTopic {
		m.key = m.qualifyKey()
	}
	slices.SortFunc(ofOtherTopic, func(a, b *mark) int { return strings.Compare(a.key, b.key) })
	_, err = t.insertMissing(ofOtherTopic)
	return err
}

// insertMissing sets isNew on the marks that it inserts, and returns the others.
func (t *markTransaction[Tx]) insertMissing(group []*mark) (existing []*mark, err error) {
	statement := t.inserts.missing.bindMarks(group)
	statement.ReadRow = func(row sqldialect.Row) error {
		var key string
		err := row.Scan(&key)
		if m := findMark(group, key); m != nil {
			m.isNew = true
		}
		return err
	}
	err = t.executeStatement(statement)
	for _, m := range group {
		if !m.isNew {
			existing = append(existing, m)
		}
	}
	return existing, err
}

// findMark searches marks, which are sorted by key.
func findMark(marks []*mark, key string) *mark {
	index, found := slices.BinarySearchFunc(marks, key, func(m *mark, key string) int { return strings.Compare(m.key, key) })
	if !found {
		return nil
	}
	return marks[index]
}

func formatKeys(marks []*mark) string {
	keys := make([]string, len(marks))
	for i, m := range marks {
		keys[i] = m.key
	}
	return sqldialect.FormatList(keys)
}

func (t *markTransaction[Tx]) Commit() error {
	if t.session == nil { // no record reached the handler
		return nil
	}
	defer t.releaseSession()
	err := t.deleteUnusedMarks()
	if err == nil {
		err = t.session.Commit()
	}
	if err == nil {
		return nil
	}
	err = fmt.Errorf("inbox: committing: %w", err)
	if t.ctx.Err() != nil || t.session.IsOutage(err) {
		return ack.Outage(err)
	}
	return err
}

// deleteUnusedMarks keeps a record that was filtered from suppressing a later one with its message ID.
func (t *markTransaction[Tx]) deleteUnusedMarks() error {
	for _, group := range groupMarks(t.marks.listUnused()) {
		if err := t.executeStatement(sqldialect.Statement{Text: t.box.schema.deleteMarks, Args: []any{group[0].scope, formatKeys(group)}}); err != nil {
			return err
		}
	}
	return nil
}

func (t *markTransaction[Tx]) Rollback(cause error) error {
	if t.session == nil {
		return cause
	}
	defer t.releaseSession()
	if _, isSnoozed := ack.SnoozeDelay(cause); !isSnoozed && t.session.IsOutage(cause) {
		return ack.Outage(cause)
	}
	return cause
}

func (t *markTransaction[Tx]) releaseSession() {
	if t.session != nil {
		t.session.Release()
		t.session = nil
	}
}

func (t *markTransaction[Tx]) ExemptTimeout() bool { return t.attempt <= maxExemptAttempt }

package outbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hark-go/hark/internal/sqldialect"
)

const (
	formatVersion = 1

	// The limits of one read by the relay. The message that exceeds maxReadBytes is included.
	maxReadMessages = 4000
	maxReadBytes    = 8 << 20

	// messageColumns are those that a sender supplies, in the order of appendArguments.
	messageColumns     = "message_id, topic, partition_id, timestamp_ms, message_key, message_value, headers"
	messageColumnCount = 7
)

// schema has the tables of an outbox and the text of its statements. It is immutable.
type schema struct {
	syntax        *sqldialect.Syntax
	tables        *sqldialect.Tables
	messagesTable string

	insertOne      string // as buildInsert(1)
	readMessages   string // lease owner, list of excluded topics; returns the columns of scanMessage
	deleteMessages string // list of IDs
	setAside       string // reason, ID
	copyRefused    string // returns the message ID of each copy
	deleteRequeued string // list of message IDs
	measureBacklog string // returns the count, the age of the oldest in milliseconds, and the count of refused messages

	acquireLease string // owner; returns a row on success
	renewLease   string // owner; returns a row on success
	releaseLease string // owner
}

func newSchema(syntax *sqldialect.Syntax, schemaName, table string) (*schema, error) {
	tables, err := sqldialect.NewTables(syntax, schemaName, table, formatVersion)
	columns := []string{
		"created_at BIGINT NOT NULL", "message_id TEXT NOT NULL", "topic TEXT NOT NULL", "partition_id INTEGER", "timestamp_ms BIGINT",
		"message_key " + syntax.BytesType, "message_value " + syntax.BytesType, "headers " + syntax.BytesType + " NOT NULL",
	}
	messages := tables.DefineTable("", "", slices.Concat([]string{"id " + syntax.SerialKeyType}, columns)...)
	refused := tables.DefineTable("_refused", "", slices.Concat([]string{"id BIGINT NOT NULL"}, columns,
		[]string{"refused_at BIGINT NOT NULL", "reason TEXT NOT NULL", "PRIMARY KEY (id, message_id)"})...)
	lease := tables.DefineTable("_lease", "", "id INTEGER NOT NULL PRIMARY KEY", "owner TEXT NOT NULL", "expires_at BIGINT NOT NULL")

	now := syntax.NowMillis
	leaseEnd := fmt.Sprintf("%s + %d", now, leaseDuration.Milliseconds())
	isIncluded := `topic NOT IN (SELECT value FROM ` + syntax.ExpandList("$2") + `)`
	inOrder := fmt.Sprintf(` ORDER BY id LIMIT %d`, maxReadMessages)
	s := &schema{
		syntax: syntax, tables: tables, messagesTable: messages,

		// There is no cursor, which would skip a transaction that commits after later ones.
		readMessages: `SELECT id, ` + messageColumns + `, message_key IS NULL, message_value IS NULL FROM ` + messages + `
			WHERE EXISTS (SELECT 1 FROM ` + lease + ` WHERE owner = $1) AND ` + isIncluded + ` AND id <= (
				SELECT max(id) FROM (
					SELECT id, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size AS preceding_size FROM (
						SELECT id, coalesce(length(message_key), 0) + coalesce(length(message_value), 0) + length(headers) AS size
						FROM ` + messages + ` WHERE ` + isIncluded + inOrder + `
					) AS oldest
				) AS sized WHERE preceding_size < ` + fmt.Sprint(maxReadBytes) + `
			)` + inOrder,
		deleteMessages: `DELETE FROM ` + messages + ` WHERE id IN (SELECT CAST(value AS BIGINT) FROM ` + syntax.ExpandList("$1") + `)`,
		setAside: `INSERT INTO ` + refused + ` (id, created_at, ` + messageColumns + `, refused_at, reason)
			SELECT id, created_at, ` + messageColumns + `, ` + now + `, CAST($1 AS TEXT) FROM ` + messages + ` WHERE id = $2 ON CONFLICT DO NOTHING`,
		copyRefused:    `INSERT INTO ` + messages + ` (created_at, ` + messageColumns + `) SELECT ` + now + `, ` + messageColumns + ` FROM ` + refused + ` ORDER BY id RETURNING message_id`,
		deleteRequeued: `DELETE FROM ` + refused + ` WHERE message_id IN (SELECT value FROM ` + syntax.ExpandList("$1") + `)`,
		measureBacklog: `SELECT count(*), coalesce(` + now + ` - min(created_at), 0), (SELECT count(*) FROM ` + refused + `) FROM ` + messages,

		// A lease that ends far in the future shows that the database's clock was set back.
		acquireLease: `INSERT INTO ` + lease + ` AS stored (id, owner, expires_at) VALUES (1, $1, ` + leaseEnd + `)
			ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
			WHERE stored.expires_at <= ` + now + ` OR stored.expires_at > ` + leaseEnd + ` + 3000 RETURNING 1`,
		renewLease:   `UPDATE ` + lease + ` SET expires_at = ` + leaseEnd + ` WHERE owner = $1 RETURNING 1`,
		releaseLease: `UPDATE ` + lease + ` SET owner = '', expires_at = 0 WHERE owner = $1`,
	}
	s.insertOne = s.buildInsert(1)
	return s, err
}

// buildInsert returns a statement with messageColumnCount parameters for each of messageCount messages.
func (s *schema) buildInsert(messageCount int) string {
	rows := make([]string, messageCount)
	for i := range rows {
		rows[i] = "(" + s.syntax.NowMillis
		for column := range messageColumnCount {
			rows[i] += fmt.Sprintf(", $%d", i*messageColumnCount+column+1)
		}
		rows[i] += ")"
	}
	return `INSERT INTO ` + s.messagesTable + ` (created_at, ` + messageColumns + `) VALUES ` + strings.Join(rows, ", ")
}

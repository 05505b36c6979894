package inbox

import (
	"time"

	"github.com/hark-go/hark/internal/sqldialect"
)

const formatVersion = 1

// schema has the tables of an inbox and the text of its statements. It is immutable.
type schema struct {
	syntax     *sqldialect.Syntax
	tables     *sqldialect.Tables
	marksTable string

	refreshMarks  string // scope, list of keys; returns key and topic ID
	deleteMarks   string // scope, list of keys
	findPageEnd   string // scope, previous key, limit; returns the number of marks after that key, and the last one's key
	deleteExpired string // scope, previous key, last key, time
	claimPruning  string // group, topic, interval; returns the history, the next sweep's time and the time, if pruning is due
	storeHistory  string // history, group, topic
	scheduleSweep string // time, group, topic
}

func newSchema(syntax *sqldialect.Syntax, schemaName, table string) (*schema, error) {
	tables, err := sqldialect.NewTables(syntax, schemaName, table, formatVersion)
	marks := tables.DefineTable("", syntax.KeyOnlyOptions,
		"scope BIGINT NOT NULL", "mark "+syntax.KeyTextType+" NOT NULL", "topic_id BIGINT NOT NULL", "marked_at BIGINT NOT NULL",
		"PRIMARY KEY (scope, mark)"+syntax.IncludeInKey("marked_at"))
	pruning := tables.DefineTable("_pruning", "",
		"group_id TEXT NOT NULL", "topic TEXT NOT NULL", "due_at BIGINT NOT NULL", "sweep_at BIGINT NOT NULL", "history TEXT NOT NULL",
		"PRIMARY KEY (group_id, topic)")

	now := syntax.NowMillis
	isListed := ` WHERE scope = $1 AND mark IN (SELECT value FROM ` + syntax.ExpandList("$2") + `)`
	page := `SELECT mark FROM ` + marks + ` WHERE scope = $1 AND mark > $2`
	return &schema{
		syntax: syntax, tables: tables, marksTable: marks,
		refreshMarks: `UPDATE ` + marks + ` SET marked_at = ` + now + isListed + ` RETURNING mark, topic_id`,
		deleteMarks:  `DELETE FROM ` + marks + isListed,
		findPageEnd:  `SELECT count(*), coalesce(max(mark), '') FROM (` + page + ` ORDER BY mark LIMIT $3) AS page`,
		// The subquery reads only the index. The outer condition keeps a mark that is refreshed meanwhile.
		deleteExpired: `DELETE FROM ` + marks + ` WHERE scope = $1 AND ` + syntax.MatchAny("mark", page+` AND mark <= $3 AND marked_at < $4`) + ` AND marked_at < $4`,
		claimPruning: `INSERT INTO ` + pruning + ` AS stored (group_id, topic, due_at, sweep_at, history) VALUES ($1, $2, ` + now + ` + CAST($3 AS BIGINT), 0, '[]')
			ON CONFLICT (group_id, topic) DO UPDATE SET due_at = excluded.due_at WHERE stored.due_at <= ` + now + ` RETURNING history, sweep_at, ` + now,
		storeHistory:  `UPDATE ` + pruning + ` SET history = $1 WHERE group_id = $2 AND topic = $3`,
		scheduleSweep: `UPDATE ` + pruning + ` SET sweep_at = $1 WHERE group_id = $2 AND topic = $3`,
	}, err
}

// insertStatements insert marks, and wait for a transaction that has inserted one of them. Their
// parameters are the scope, the topic ID, and a key or a list of keys.
type insertStatements struct {
	all     insertStatement // fails if one of the marks exists
	missing insertStatement // returns the keys that it has inserted
}

// insertStatement is the text of one statement for a key, and for a list of keys.
type insertStatement struct{ one, many string }

// buildInsertStatements returns statements whose transaction ends once its client has been
// unresponsive for idleTimeout. Otherwise a suspended member would block its records indefinitely.
func (s *schema) buildInsertStatements(idleTimeout time.Duration) insertStatements {
	prefix := `INSERT INTO ` + s.marksTable + ` (scope, topic_id, marked_at, mark) SELECT CAST($1 AS BIGINT), CAST($2 AS BIGINT), `
	condition := ` WHERE ` + s.syntax.LimitIdleTime(idleTimeout)
	all := insertStatement{
		one: prefix + s.syntax.NowMillis + `, CAST($3 AS TEXT)` + condition,
		// A subquery is evaluated once, and not for each row.
		many: prefix + `(SELECT ` + s.syntax.NowMillis + condition + `), value FROM ` + s.syntax.ExpandList("$3") + ` WHERE TRUE`,
	}
	const skipExisting = ` ON CONFLICT DO NOTHING RETURNING mark`
	return insertStatements{all, insertStatement{all.one + skipExisting, all.many + skipExisting}}
}

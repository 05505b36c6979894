package sqldialect

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"
)

// Syntax has the SQL text that differs between databases. It is immutable.
type Syntax struct {
	// NowMillis is the database's current time in milliseconds since the Unix epoch.
	NowMillis string

	// The types of a byte string, of text that is compared bytewise, and of a primary
	// key that the database assigns in ascending order and never reuses.
	BytesType, KeyTextType, SerialKeyType string

	// KeyOnlyOptions follows the definition of a table with small rows that are found by their primary key.
	KeyOnlyOptions string

	isPostgres bool
}

// The syntaxes of the supported databases.
var (
	PostgresSyntax = &Syntax{
		NowMillis: `CAST(date_part('epoch', clock_timestamp()) * 1000 AS BIGINT)`,
		BytesType: `BYTEA`, KeyTextType: `TEXT COLLATE "C"`, SerialKeyType: `BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY`,
		isPostgres: true,
	}
	SQLiteSyntax = &Syntax{
		NowMillis: `CAST((julianday('now') - 2440587.5) * 86400000 AS BIGINT)`,
		BytesType: `BLOB`, KeyTextType: `TEXT`, SerialKeyType: `INTEGER PRIMARY KEY AUTOINCREMENT`,
		KeyOnlyOptions: ` WITHOUT ROWID`,
	}
)

// ExpandList returns a table expression with a row for each element of parameter,
// such as $1, whose argument is from [FormatList]. Its column is named value.
func (s *Syntax) ExpandList(parameter string) string {
	if s.isPostgres {
		return `json_array_elements_text(CAST(CAST(` + parameter + ` AS TEXT) AS JSON))`
	}
	return `json_each(` + parameter + `)`
}

// IncludeInKey follows a primary key, so that a scan of that key reads column without a lookup
// for each row. In SQLite, KeyOnlyOptions has that effect.
func (s *Syntax) IncludeInKey(column string) string {
	if s.isPostgres {
		return ` INCLUDE (` + column + `)`
	}
	return ""
}

// MatchAny returns the condition that column is in the result of query. PostgreSQL then looks
// up each value in an index, where for IN it may choose to join with the whole table.
func (s *Syntax) MatchAny(column, query string) string {
	if s.isPostgres {
		return column + ` = ANY (ARRAY(` + query + `))`
	}
	return column + ` IN (` + query + `)`
}

// FormatList returns elements as one argument, since drivers differ in their support for arrays.
func FormatList[E string | int64](elements []E) string {
	if len(elements) == 0 {
		return "[]"
	}
	text, _ := json.Marshal(elements) // it cannot fail for these types
	return string(text)
}

// LimitIdleTime returns a condition that is always true. Evaluating it makes the
// database end the current transaction once its client has been unresponsive for
// timeout, if the database can and has no such limit yet.
func (s *Syntax) LimitIdleTime(timeout time.Duration) string {
	if !s.isPostgres {
		return `TRUE`
	}
	const setting = `'idle_in_transaction_session_timeout'`
	return fmt.Sprintf(`CASE WHEN current_setting(%s) = '0' THEN set_config(%[1]s, '%d', TRUE) <> '' ELSE TRUE END`,
		setting, min(timeout.Milliseconds(), math.MaxInt32))
}

// QuoteIdentifier returns name as a quoted identifier of either database.
func QuoteIdentifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

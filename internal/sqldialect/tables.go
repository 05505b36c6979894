package sqldialect

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/hark-go/hark/internal/record"
)

const (
	maxIdentifierBytes = 63 // PostgreSQL truncates a longer identifier
	maxSuffixBytes     = 8
	versionSuffix      = "_version"
)

// Tables is a set of tables whose names share a prefix and whose format has a
// version, which one more table stores. It is safe for concurrent use once it is defined.
type Tables struct {
	syntax         *Syntax
	schema, prefix string
	version        int

	names       []string // quoted; the first is the version table
	definitions []string // idempotent statements
	isVerified  atomic.Bool
}

// NewTables returns a set with only its version table. schema may be empty. The result is usable
// for building statements even with an error, which wraps record.ErrConfig.
func NewTables(syntax *Syntax, schema, prefix string, version int) (*Tables, error) {
	t := &Tables{syntax: syntax, schema: schema, prefix: prefix, version: version}
	t.DefineTable(versionSuffix, "", "version INTEGER NOT NULL PRIMARY KEY")
	err := validateIdentifier("table", prefix, maxIdentifierBytes-maxSuffixBytes)
	switch {
	case schema == "":
	case syntax.isPostgres:
		err = errors.Join(err, validateIdentifier("schema", schema, maxIdentifierBytes))
	default:
		err = errors.Join(err, errors.New("SQLite has no schemas: remove the Schema option"))
	}
	if err != nil {
		return t, fmt.Errorf("%w: %w", record.ErrConfig, err)
	}
	return t, nil
}

func validateIdentifier(kind, name string, maxBytes int) error {
	if name == "" || len(name) > maxBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%s name %q must be 1 to %d bytes of UTF-8 with no control characters", kind, name, maxBytes)
	}
	return nil
}

// DefineTable adds a table and returns its quoted name. suffix has at most maxSuffixBytes.
func (t *Tables) DefineTable(suffix, options string, columns ...string) string {
	name := QuoteIdentifier(t.prefix + suffix)
	if t.schema != "" {
		name = QuoteIdentifier(t.schema) + "." + name
	}
	t.names = append(t.names, name)
	t.definitions = append(t.definitions, "CREATE TABLE IF NOT EXISTS "+name+" (\n  "+strings.Join(columns, ",\n  ")+"\n)"+options)
	return name
}

func (t *Tables) listStatements() []string {
	storeVersion := fmt.Sprintf("INSERT INTO %s (version) VALUES (%d) ON CONFLICT DO NOTHING", t.names[0], t.version)
	return append(t.definitions[:len(t.definitions):len(t.definitions)], storeVersion)
}

// DDL returns a script that creates the tables if they are missing.
func (t *Tables) DDL() string { return strings.Join(t.listStatements(), ";\n") + ";\n" }

// IsVerified reports whether the tables are known to exist in the expected version.
func (t *Tables) IsVerified() bool { return t.isVerified.Load() }

// SetVerified sets the result of IsVerified. Clear it after a statement has failed,
// so that tables that were dropped are created again.
func (t *Tables) SetVerified(isVerified bool) { t.isVerified.Store(isVerified) }

// EnsureTables is [Tables.EnsureIn] in a transaction of its own. It does nothing if t is verified.
func EnsureTables[Tx any](ctx context.Context, db Database[Tx], t *Tables) error {
	if t.IsVerified() {
		return nil
	}
	session, err := db.Begin(ctx, Statement{})
	if err != nil {
		return fmt.Errorf("connecting to the database: %w", err)
	}
	defer session.Release()
	_, err = t.EnsureIn(ctx, func(ctx context.Context, s Statement) error { return db.ExecuteIn(ctx, session.Tx(), s) })
	if err != nil {
		return err
	}
	if err := session.Commit(); err != nil {
		return fmt.Errorf("creating the tables of %q: %w", t.prefix, err)
	}
	t.SetVerified(true)
	return nil
}

// EnsureIn creates the tables through execute, which runs in a transaction, if one is
// missing. Existing tables need no CREATE privilege. The error for tables of another
// version wraps record.ErrConfig.
func (t *Tables) EnsureIn(ctx context.Context, execute Executor) (isCreated bool, err error) {
	exists, err := t.checkExistence(ctx, execute, t.names[:1])
	if exists {
		if err := t.checkVersion(ctx, execute); err != nil {
			return false, err
		}
		exists, err = t.checkExistence(ctx, execute, t.names)
	}
	if err != nil {
		return false, fmt.Errorf("looking up the tables of %q: %w", t.prefix, err)
	}
	if exists {
		return false, nil
	}
	statements := t.listStatements()
	if t.syntax.isPostgres { // where concurrent CREATE TABLE IF NOT EXISTS statements can fail
		lock := fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", crc32.ChecksumIEEE([]byte(t.prefix)))
		statements = append([]string{lock}, statements...)
	}
	for _, text := range statements {
		if err := execute(ctx, Statement{Text: text}); err != nil {
			return false, fmt.Errorf("creating the tables of %q: %w (a role that may not create them needs the script from the DDL method to be run)", t.prefix, err)
		}
	}
	return true, t.checkVersion(ctx, execute)
}

// checkExistence reports whether all of names exist, and leaves the transaction usable if they do not.
func (t *Tables) checkExistence(ctx context.Context, execute Executor, names []string) (exists bool, err error) {
	if t.syntax.isPostgres {
		err = execute(ctx, Statement{
			Text: `SELECT bool_and(to_regclass(value) IS NOT NULL) FROM ` + t.syntax.ExpandList("$1"),
			Args: []any{FormatList(names)}, ReadRow: ScanInto(&exists),
		})
		return exists && err == nil, err
	}
	// This is a write, because SQLite does not wait for the write lock in a transaction that has read.
	err = execute(ctx, Statement{Text: `DELETE FROM ` + t.names[0] + ` WHERE FALSE AND EXISTS (SELECT 1 FROM ` + strings.Join(names, ", ") + `)`})
	if hasOutageCode(err) {
		return false, err
	}
	return err == nil, nil
}

func (t *Tables) checkVersion(ctx context.Context, execute Executor) error {
	var version int
	// A migration tool that copies only definitions leaves the table empty.
	if err := execute(ctx, Statement{Text: `SELECT coalesce(max(version), 1) FROM ` + t.names[0], ReadRow: ScanInto(&version)}); err != nil {
		return fmt.Errorf("reading table %s: %w", t.names[0], err)
	}
	if version != t.version {
		return fmt.Errorf("%w: the tables of %q have format version %d, and this release of Hark supports only version %d", record.ErrConfig, t.prefix, version, t.version)
	}
	return nil
}

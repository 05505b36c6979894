package golden_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/consumer/batch/sqlstore"
)

// database is a SQL store's database. schemaQuery returns the DDL of its tables.
type database struct {
	name        string
	open        func(*fixture) *sql.DB
	newStore    func(*sql.DB) batch.Store
	schemaQuery string
}

var databases = []database{
	{"sqlite", openSQLite, sqlstore.SQLite, `SELECT sql FROM sqlite_schema WHERE type = 'table' ORDER BY name`},
	{"postgres", openPostgres, sqlstore.Postgres, `
		SELECT 'CREATE TABLE ' || relname || ' (' ||
			(SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod) || CASE WHEN attnotnull THEN ' NOT NULL' ELSE '' END, ', ' ORDER BY attnum)
				FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) || ', ' ||
			(SELECT string_agg(pg_get_constraintdef(oid), ', ') FROM pg_constraint WHERE conrelid = c.oid AND contype <> 'n') || ')'
		FROM pg_class c WHERE relkind = 'r' AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema()) ORDER BY relname`},
}

func openSQLite(f *fixture) *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(f.t.TempDir(), "job.db"))
	f.requireNoError(err)
	f.t.Cleanup(func() { db.Close() })
	return db
}

func openPostgres(f *fixture) *sql.DB {
	if os.Getenv("HARK_TEST_POSTGRES") == "" {
		f.t.Skip("needs PostgreSQL: set HARK_TEST_POSTGRES")
	}
	config, err := pgx.ParseConfig(os.Getenv("HARK_TEST_POSTGRES"))
	f.requireNoError(err)
	schema := pgx.Identifier{f.Name()}.Sanitize()
	config.RuntimeParams["search_path"] = schema
	db := stdlib.OpenDB(*config)
	f.executeSQL(db, "CREATE SCHEMA "+schema)
	f.t.Cleanup(func() {
		defer db.Close()
		f.executeSQL(db, "DROP SCHEMA "+schema+" CASCADE")
	})
	return db
}

func (f *fixture) executeSQL(db *sql.DB, statements string) {
	f.t.Helper()
	_, err := db.Exec(statements)
	f.requireNoError(err)
}

// dumpTables returns statements that recreate the store's tables, with whitespace collapsed.
func (f *fixture) dumpTables(db *sql.DB, schemaQuery string) string {
	var dump strings.Builder
	appendStatements := func(query string) {
		rows, err := db.Query(query)
		f.requireNoError(err)
		defer rows.Close()
		for rows.Next() {
			var statement string
			f.requireNoError(rows.Scan(&statement))
			dump.WriteString(strings.Join(strings.Fields(statement), " ") + ";\n")
		}
		f.requireNoError(rows.Err())
	}
	appendStatements(schemaQuery)
	appendStatements(`SELECT 'INSERT INTO hark_batch_jobs VALUES (''' || job || ''', ''' || plan_id || ''', ''' || plan_range || ''')' FROM hark_batch_jobs`)
	appendStatements(`SELECT 'INSERT INTO hark_batch_checkpoints VALUES (''' || job || ''', ''' || plan_id || ''', ''' || topic || ''', ' ||
		partition_id || ', ' || next_offset || ', ' || skipped || ', ' || epoch || ')' FROM hark_batch_checkpoints ORDER BY partition_id`)
	return dump.String()
}

func TestWriteSQLTables(t *testing.T) {
	t.Parallel()
	for _, d := range databases {
		t.Run(d.name, func(t *testing.T) {
			f := newFixture(t)
			db := d.open(f)
			f.writeUnfinishedJob(batch.Config{Store: d.newStore(db)})
			f.assertGolden(d.name+".sql", f.dumpTables(db, d.schemaQuery))
		})
	}
}

func TestReadSQLTables(t *testing.T) {
	t.Parallel()
	for _, d := range databases {
		t.Run(d.name, func(t *testing.T) {
			f := newFixture(t)
			db := d.open(f)
			f.executeSQL(db, f.replaceTopicID(f.readGolden(d.name+".sql"), f.topic))
			f.assertJobResumes(batch.Config{Store: d.newStore(db)})
		})
	}
}

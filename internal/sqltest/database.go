// Package sqltest gives a test a database of its own on each supported driver: a SQLite
// file, or a schema in the PostgreSQL server of HARK_TEST_POSTGRES.
//
//	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
//		box := inbox.New(db.Pool)
//	})
package sqltest

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the driver

	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/sqldialect/pgxdb"
)

// The drivers.
const (
	SQLite   = "sqlite"
	Postgres = "postgres" // through database/sql
	Pgx      = "pgx"
)

const maxConnections = 6

// Address identifies a test's database, also to another process.
type Address struct {
	Driver string
	Name   string // a file or a schema
	Role   string // on PostgreSQL; empty for that of HARK_TEST_POSTGRES
}

// Pool is a database whose transaction type is erased, so that one test serves all drivers.
type Pool = sqldialect.Database[any]

// Database is one test's database. Its methods fail the test instead of returning errors.
type Database struct {
	Address
	Pool Pool // for the code under test; subject to the faults

	// LostCommitCount is how many more commits on Pool take effect but lose their
	// connection before the response. It needs PostgreSQL.
	LostCommitCount atomic.Int32

	t     testing.TB
	admin *sql.DB
}

// RunOnAll runs test in parallel on each of drivers, or on all if there are none.
func RunOnAll(t *testing.T, test func(*testing.T, *Database), drivers ...string) {
	t.Parallel()
	if drivers == nil {
		drivers = []string{SQLite, Postgres, Pgx}
	}
	for _, driver := range drivers {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			test(t, New(t, driver))
		})
	}
}

// New returns an empty database, which is deleted when the test ends. It skips the test if
// driver needs a server and there is none.
func New(t testing.TB, driver string) *Database {
	d := &Database{t: t, Address: Address{Driver: driver, Name: filepath.Join(t.TempDir(), "test.db")}}
	if driver == SQLite {
		var err error
		d.admin, err = openSQLite(d.Name)
		d.requireNoError(err)
		t.Cleanup(func() { d.admin.Close() })
		d.Execute("PRAGMA journal_mode = WAL")
	} else {
		if os.Getenv("HARK_TEST_POSTGRES") == "" {
			t.Skip("needs PostgreSQL: set HARK_TEST_POSTGRES")
		}
		d.Name = "hark_" + strings.ReplaceAll(uuid.NewString(), "-", "")
		config, err := d.parseConfig(nil)
		d.requireNoError(err)
		delete(config.ConnConfig.RuntimeParams, "application_name")
		d.admin = stdlib.OpenDB(*config.ConnConfig)
		t.Cleanup(func() {
			defer d.admin.Close()
			d.Execute("DROP SCHEMA " + d.Name + " CASCADE")
		})
		d.Execute("CREATE SCHEMA " + d.Name)
	}
	d.Pool = d.OpenPool(d.Address)
	return d
}

// OpenPool returns another pool, which is closed when the test ends.
func (d *Database) OpenPool(address Address) Pool {
	pool, closePool, err := address.open(d.dial)
	d.requireNoError(err)
	d.t.Cleanup(closePool)
	return pool
}

// Open returns a pool for a subprocess, which never closes it.
func (a Address) Open() (Pool, error) {
	pool, _, err := a.open(nil)
	return pool, err
}

func openSQLite(path string) (*sql.DB, error) {
	return sql.Open("sqlite", "file:"+path+"?_pragma=busy_timeout(20000)&_pragma=synchronous(off)")
}

func (a Address) parseConfig(dial pgconn.DialFunc) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(os.Getenv("HARK_TEST_POSTGRES"))
	if err != nil {
		return nil, err
	}
	config.MaxConns = maxConnections
	parameters := config.ConnConfig.RuntimeParams
	parameters["search_path"], parameters["application_name"] = a.Name, a.Name
	if a.Role != "" {
		parameters["role"] = a.Role
	}
	if dial != nil {
		config.ConnConfig.DialFunc, config.ConnConfig.TLSConfig = dial, nil
	}
	return config, nil
}

func (a Address) open(dial pgconn.DialFunc) (_ Pool, closePool func(), _ error) {
	if a.Driver == SQLite {
		db, err := openSQLite(a.Name)
		return eraseType(sqldialect.NewSQLiteDatabase(db)), func() { db.Close() }, err
	}
	config, err := a.parseConfig(dial)
	if err != nil {
		return nil, nil, err
	}
	if a.Driver == Pgx {
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		return eraseType(pgxdb.New(pool)), pool.Close, err
	}
	db := stdlib.OpenDB(*config.ConnConfig)
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	return eraseType(sqldialect.NewPostgresDatabase(db)), func() { db.Close() }, nil
}

func (d *Database) requireNoError(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

// Execute runs statements on a connection that has no faults.
func (d *Database) Execute(statements string, args ...any) {
	d.t.Helper()
	_, err := d.admin.Exec(statements, args...)
	d.requireNoError(err)
}

// QueryInt is Execute for a query with one integer as its result.
func (d *Database) QueryInt(query string, args ...any) (result int) {
	d.t.Helper()
	d.requireNoError(d.admin.QueryRow(query, args...).Scan(&result))
	return result
}

// TerminateConnections has PostgreSQL end the connections of this database's pools, and returns their number.
func (d *Database) TerminateConnections() int {
	d.t.Helper()
	return d.QueryInt(`SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = $1`, d.Name)
}

func (d *Database) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &commitLosingConn{Conn: conn, remainingCount: &d.LostCommitCount}, nil
}

// commitLosingConn implements Database.LostCommitCount.
type commitLosingConn struct {
	net.Conn
	remainingCount *atomic.Int32
	isLosing       atomic.Bool
}

func (c *commitLosingConn) Write(data []byte) (int, error) {
	const headerSize = 5 // of a Query message
	if len(data) > headerSize && bytes.EqualFold(data[headerSize:], []byte("commit\x00")) {
		count := c.remainingCount.Load()
		c.isLosing.Store(count > 0 && c.remainingCount.CompareAndSwap(count, count-1))
	}
	return c.Conn.Write(data)
}

func (c *commitLosingConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if c.isLosing.Load() {
		return 0, errors.Join(errors.New("the response to COMMIT is lost"), c.Close())
	}
	return n, err
}

func eraseType[Tx any](db sqldialect.Database[Tx]) Pool { return erasedPool[Tx]{db} }

type erasedPool[Tx any] struct{ sqldialect.Database[Tx] }

func (p erasedPool[Tx]) ExecuteIn(ctx context.Context, tx any, s sqldialect.Statement) error {
	return p.Database.ExecuteIn(ctx, tx.(Tx), s)
}

func (p erasedPool[Tx]) Begin(ctx context.Context, first sqldialect.Statement) (sqldialect.Session[any], error) {
	session, err := p.Database.Begin(ctx, first)
	if err != nil {
		return nil, err
	}
	return erasedSession[Tx]{session}, nil
}

type erasedSession[Tx any] struct{ sqldialect.Session[Tx] }

func (s erasedSession[Tx]) Tx() any { return s.Session.Tx() }

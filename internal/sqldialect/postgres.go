package sqldialect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hark-go/hark/internal/record"
)

const (
	postgresLockTimeout = 5 * time.Second
	postgresPingTimeout = 5 * time.Second

	insufficientPrivilege = "42501" // a SQLSTATE code
)

// outageStates are the SQLSTATE classes and codes of broken connections, a read-only
// standby, deadlocks and serialization failures, exhausted resources, lock
// timeouts, shutdowns and I/O errors.
var outageStates = []string{"08", "25006", "40", "53", "55P03", "57P", "58"}

// NewPostgres returns the dialect of db, a PostgreSQL database.
func NewPostgres(db *sql.DB) Dialect { return postgres{db} }

type postgres struct{ db *sql.DB }

func (p postgres) Connect(ctx context.Context) (*sql.Conn, func(), error) {
	conn, err := p.db.Conn(ctx)
	return conn, func() { conn.Close() }, err
}

func (postgres) LockTimeout() time.Duration { return postgresLockTimeout }

// TerminateLockHolders relies on xmax, the ID of the transaction that has updated a row.
func (postgres) TerminateLockHolders(ctx context.Context, conn *sql.Conn, table, condition string, args ...any) error {
	_, err := conn.ExecContext(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE backend_xid IN (SELECT xmax FROM `+table+` WHERE `+condition+`)`, args...)
	if readSQLState(err) == insufficientPrivilege {
		return fmt.Errorf("terminating the previous owner's transaction: %w (run all workers as one role, or grant pg_signal_backend)", err)
	}
	return err
}

func (p postgres) IsOutage(ctx context.Context, conn *sql.Conn, err error) bool {
	return IsPostgresOutage(ctx, err, conn.PingContext, p.db.PingContext)
}

// IsPostgresOutage is [Dialect.IsOutage] for any driver. pingConn tests the connection
// on which err occurred, and pingPool another one.
func IsPostgresOutage(ctx context.Context, err error, pingConn, pingPool func(context.Context) error) bool {
	state := readSQLState(err)
	if slices.ContainsFunc(outageStates, func(prefix string) bool { return strings.HasPrefix(state, prefix) }) {
		return true
	}
	isTimeout := errors.Is(err, record.ErrTimeLimit) || errors.Is(err, context.DeadlineExceeded)
	if isTimeout {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, postgresPingTimeout)
	defer cancel()
	return pingConn(ctx) != nil && (!isTimeout || pingPool(ctx) != nil) // a timeout may have closed the connection
}

// readSQLState returns the SQLSTATE code of an error of pgx or lib/pq, or else "".
func readSQLState(err error) string {
	var driverErr interface{ SQLState() string }
	if errors.As(err, &driverErr) {
		return driverErr.SQLState()
	}
	return ""
}

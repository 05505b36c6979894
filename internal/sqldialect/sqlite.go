package sqldialect

import (
	"context"
	"database/sql"
	"errors"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
)

// NewSQLite returns the dialect of db, a SQLite database. It has one connection
// in use at a time, since SQLite allows one writer.
func NewSQLite(db *sql.DB) Dialect { return sqlite{db, semaphore.NewWeighted(1)} }

type sqlite struct {
	db         *sql.DB
	writerLock *semaphore.Weighted // held from Connect until release
}

// Connect gives a connection with no busy timeout one of 2 seconds.
func (s sqlite) Connect(ctx context.Context) (*sql.Conn, func(), error) {
	if err := s.writerLock.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		s.writerLock.Release(1)
		return nil, nil, err
	}
	release := func() {
		conn.Close()
		s.writerLock.Release(1)
	}
	var busyTimeoutMillis int
	err = conn.QueryRowContext(ctx, `PRAGMA busy_timeout`).Scan(&busyTimeoutMillis)
	if err == nil && busyTimeoutMillis == 0 {
		_, err = conn.ExecContext(ctx, `PRAGMA busy_timeout = 2000`)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return conn, release, nil
}

// LockTimeout is so long that the busy timeout applies instead.
func (sqlite) LockTimeout() time.Duration { return time.Hour }

// TerminateLockHolders does nothing: another process cannot be made to release its file lock.
func (sqlite) TerminateLockHolders(context.Context, *sql.Conn, string, string, ...any) error {
	return nil
}

// outageCodes are SQLite's primary result codes for a database that is busy, locked,
// out of memory, read-only, failing, corrupt, full or missing.
var outageCodes = []int64{5, 6, 7, 8, 10, 11, 13, 14}

func (sqlite) IsOutage(_ context.Context, _ *sql.Conn, err error) bool {
	return errors.Is(err, sql.ErrConnDone) || hasOutageCode(err)
}

// hasOutageCode searches the tree of err. Its text is unreliable: a handler's error,
// and even a driver's, may quote a record.
func hasOutageCode(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if slices.Contains(outageCodes, readResultCode(err)&0xff) { // the low byte of an extended code
			return true
		}
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			return slices.ContainsFunc(joined.Unwrap(), hasOutageCode)
		}
	}
	return false
}

// readResultCode returns the result code of a SQLite driver's error, or else 0.
// Drivers share no type or interface: each has a method or a field named Code, of
// an integer type of its own.
func readResultCode(err error) int64 {
	value := reflect.ValueOf(err)
	target := reflect.Indirect(value)
	if target.Kind() != reflect.Struct || !strings.Contains(path.Base(target.Type().PkgPath()), "sqlite") {
		return 0
	}
	code := target.FieldByName("Code")
	if method := value.MethodByName("Code"); method.IsValid() && method.Type().NumIn() == 0 && method.Type().NumOut() == 1 {
		code = method.Call(nil)[0]
	}
	switch {
	case code.CanInt():
		return code.Int()
	case code.CanUint():
		return int64(code.Uint())
	}
	return 0
}

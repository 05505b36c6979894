//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// With synchronous_commit, a commit is in the kernel's page cache before it is confirmed. So the
// end of a process loses none, even without fsync. A small WAL keeps crash recovery short.
var postgresSettings = []string{
	"listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=300",
	"fsync=off", "synchronous_commit=on", "max_wal_size=256MB", "jit=off", "log_min_error_statement=panic",
}

// postgresServer is a PostgreSQL server with a temporary data directory. One goroutine at a time controls it.
type postgresServer struct {
	port          int
	binDirectory  string
	dataDirectory string
	owner         *syscall.Credential // nil unless this process is root, as which PostgreSQL refuses to run
	log           *os.File

	postmaster *os.Process   // nil until the first start
	exited     chan struct{} // closed when postmaster has exited
}

// openPostgres initializes and starts a server, which logs to logDirectory. The caller must close it.
func openPostgres(ctx context.Context, port int, logDirectory string) (*postgresServer, error) {
	s := &postgresServer{port: port}
	// Otherwise the run could connect to a server that is not its own.
	probe, err := net.Listen("tcp", s.formatAddress())
	if err != nil {
		return nil, fmt.Errorf("the port for PostgreSQL is not free: %w", err)
	}
	probe.Close()
	if err := s.initialize(ctx, logDirectory); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *postgresServer) initialize(ctx context.Context, logDirectory string) (err error) {
	if s.binDirectory, err = findPostgresDirectory(); err != nil {
		return err
	}
	if s.log, err = os.Create(filepath.Join(logDirectory, "postgres.log")); err != nil {
		return err
	}
	if s.dataDirectory, err = os.MkdirTemp("", "hark-chaos-postgres-"); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		if s.owner, err = findCredential("postgres"); err != nil {
			return err
		}
		if err := os.Chown(s.dataDirectory, int(s.owner.Uid), int(s.owner.Gid)); err != nil {
			return err
		}
	}
	if err := s.newCommand("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").Run(); err != nil {
		return fmt.Errorf("initdb: %w; see %s", err, s.log.Name())
	}
	return s.startServer(ctx)
}

// findPostgresDirectory returns the directory of initdb: Debian's, or else the one on the PATH.
func findPostgresDirectory() (string, error) {
	if paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(paths) > 0 {
		return filepath.Dir(paths[len(paths)-1]), nil
	}
	path, err := exec.LookPath("initdb")
	if err != nil {
		return "", fmt.Errorf("-pipeline needs PostgreSQL's server programs: %w", err)
	}
	return filepath.Dir(path), nil
}

func findCredential(userName string) (*syscall.Credential, error) {
	account, err := user.Lookup(userName)
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func (s *postgresServer) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.binDirectory, program), append(args, "-D", s.dataDirectory)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", s.log, s.log
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner, Setsid: true}
	return cmd
}

func (s *postgresServer) formatAddress() string { return "127.0.0.1:" + strconv.Itoa(s.port) }

func formatDatabaseURL(address string) string {
	return "postgres://postgres@" + address + "/postgres?sslmode=disable"
}

func (s *postgresServer) isRunning() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.postmaster != nil
	}
}

// startServer returns once the server accepts connections. A postmaster exits at startup while a
// process of its predecessor remains, and is then started again.
func (s *postgresServer) startServer(ctx context.Context) error {
	args := []string{"-p", strconv.Itoa(s.port)}
	for _, setting := range postgresSettings {
		args = append(args, "-c", setting)
	}
	return retryUntilSuccess(ctx, "starting PostgreSQL", func(ctx context.Context) error {
		if !s.isRunning() {
			cmd, exited := s.newCommand("postgres", args...), make(chan struct{})
			if err := cmd.Start(); err != nil {
				return err
			}
			s.postmaster, s.exited = cmd.Process, exited
			go func() {
				defer close(exited)
				_ = cmd.Wait() // the log has the reason
			}()
		}
		conn, err := pgx.Connect(ctx, formatDatabaseURL(s.formatAddress()))
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
}

// killServer sends SIGKILL to the postmaster and its children, each of which has its own process
// group. While it is stopped, the postmaster neither starts nor reaps one, so their IDs stay valid.
func (s *postgresServer) killServer() error {
	if err := s.postmaster.Signal(syscall.SIGSTOP); err != nil {
		return fmt.Errorf("stopping PostgreSQL: %w", err)
	}
	children, err := exec.Command("pgrep", "-P", strconv.Itoa(s.postmaster.Pid)).Output()
	for child := range strings.FieldsSeq(string(children)) {
		if pid, parseErr := strconv.Atoi(child); parseErr == nil {
			err = errors.Join(err, ignoreErrors(syscall.Kill(pid, syscall.SIGKILL), syscall.ESRCH))
		}
	}
	err = errors.Join(err, s.postmaster.Kill())
	<-s.exited
	return err
}

// stopServer requests a fast shutdown, which ends every session with an error.
func (s *postgresServer) stopServer() error {
	if err := s.postmaster.Signal(syscall.SIGINT); err != nil {
		return fmt.Errorf("stopping PostgreSQL: %w", err)
	}
	select {
	case <-s.exited:
		return nil
	case <-time.After(stopTimeout):
		return errors.Join(fmt.Errorf("PostgreSQL did not stop within %v", stopTimeout), s.killServer())
	}
}

// close stops the server, which then frees its shared memory, and deletes its data.
func (s *postgresServer) close() (err error) {
	if s.isRunning() {
		err = s.stopServer()
	}
	if s.log != nil {
		err = errors.Join(err, s.log.Close())
	}
	return errors.Join(err, os.RemoveAll(s.dataDirectory))
}

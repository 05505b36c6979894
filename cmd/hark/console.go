package main

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hark-go/hark/console"
	"github.com/hark-go/hark/internal/admin/replay"
)

const (
	defaultConsoleAddress = "127.0.0.1:8080"
	passwordVariable      = "HARK_CONSOLE_PASSWORD"
	minPasswordLength     = 12

	consoleReadTimeout     = 30 * time.Second
	consoleWriteTimeout    = 10 * time.Minute // covers a change or a download
	consoleShutdownTimeout = 5 * time.Second
)

// consoleFlags describe the HTTP server of a console.
type consoleFlags struct {
	address, passwordPath, certificatePath, keyPath string
}

func newConsoleCommand(g *globalFlags) *cobra.Command {
	var flags consoleFlags
	var config console.Config
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve a web console for groups, dead letters, delayed entries and records",
		Long: `Serve a web console for groups, dead letters, delayed entries and records.

It is read-only without --allow-changes. Without a password it listens only on
loopback, and answers only direct requests to localhost. With a password, from
--password-file or ` + passwordVariable + `, browsers must give it with any user name.
Each change is logged to standard error.`,
		Example: `  hark console
  hark console --allow-changes
  hark console --listen :8443 --password-file password.txt --tls-cert cert.pem --tls-key key.pem`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			config.Cluster, err = g.loadClusterConfig()
			if err != nil {
				return err
			}
			out := g.newPrinter(cmd)
			server, err := openConsole(flags, config, out)
			if err != nil {
				return err
			}
			defer server.close()
			out.printMessage("The console is at %s. Ctrl-C stops it.", server.url)
			if err := out.printResult(map[string]string{"console": server.url}); err != nil {
				return err
			}
			return server.serve(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&flags.address, "listen", defaultConsoleAddress, "`host:port` to listen on; any but a loopback address needs a password")
	cmd.Flags().StringVar(&flags.passwordPath, "password-file", "", "`file` with the password for HTTP basic authentication")
	cmd.Flags().StringVar(&flags.certificatePath, "tls-cert", "", "PEM `file` with the certificate for HTTPS")
	cmd.Flags().StringVar(&flags.keyPath, "tls-key", "", "PEM `file` with the key of --tls-cert")
	cmd.Flags().BoolVar(&config.AllowChanges, "allow-changes", false, "allow replays, resets, skips, and changes to delayed entries")
	cmd.Flags().StringVar(&config.Prefix, "prefix", "", "`path` under which a proxy serves the console")
	cmd.Flags().StringSliceVar(&config.DeadLetterTopics, "dead-letter-topic", nil, "a dead-letter `topic` whose name ends in neither -dlt nor .DLT; may be repeated")
	cmd.Flags().StringVar(&config.ReplayJournal, "journal", replay.DefaultJournal, "compacted `topic` that stores the replay history")
	return cmd
}

// consoleServer is a console with its listening socket.
type consoleServer struct {
	url     string
	socket  net.Listener
	console *console.Handler
	handler http.Handler // console, behind authentication if there is a password
}

// openConsole checks flags and listens. The caller must close the result.
func openConsole(flags consoleFlags, config console.Config, out printer) (*consoleServer, error) {
	password, err := flags.readPassword()
	if err != nil {
		return nil, err
	}
	address, err := net.ResolveTCPAddr("tcp", flags.address)
	if err != nil {
		return nil, fmt.Errorf("the console's address: %w", err)
	}
	if password == "" && !address.IP.IsLoopback() {
		return nil, fmt.Errorf("%q is not a loopback address, so the console needs authentication: give --password-file, or set %s", flags.address, passwordVariable)
	}
	tlsConfig, err := flags.loadTLSConfig()
	if err != nil {
		return nil, err
	}
	if password != "" {
		config.Authorize = func(r *http.Request, _ console.Permission) (string, bool) { return checkPassword(r, password) }
	}
	s := new(consoleServer)
	s.console, err = console.New(config)
	if err != nil {
		return nil, err
	}
	s.socket, err = net.Listen("tcp", address.String())
	if err != nil {
		s.console.Close()
		return nil, fmt.Errorf("%w: choose another port for the console", err)
	}
	s.handler, s.url = s.console, "http://"+s.socket.Addr().String()+strings.TrimSuffix(config.Prefix, "/")+"/"
	if password != "" {
		s.handler = requirePassword(s.console, password)
	}
	if tlsConfig != nil {
		s.socket, s.url = tls.NewListener(s.socket, tlsConfig), strings.Replace(s.url, "http", "https", 1)
	} else if !address.IP.IsLoopback() {
		out.printDiagnostic("Without --tls-cert or a proxy that adds TLS, the password and the records cross the network unencrypted.")
	}
	return s, nil
}

// readPassword returns "" if none is configured.
func (f consoleFlags) readPassword() (string, error) {
	password, isSet := os.LookupEnv(passwordVariable)
	if f.passwordPath != "" {
		content, err := os.ReadFile(f.passwordPath)
		if err != nil {
			return "", fmt.Errorf("--password-file: %w", err)
		}
		password, isSet = strings.TrimRight(string(content), "\r\n"), true
	}
	if isSet && len(password) < minPasswordLength {
		return "", fmt.Errorf("the console's password must have at least %d characters", minPasswordLength)
	}
	return password, nil
}

// loadTLSConfig returns nil if no certificate is configured.
func (f consoleFlags) loadTLSConfig() (*tls.Config, error) {
	if f.certificatePath == "" && f.keyPath == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(f.certificatePath, f.keyPath)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}}, nil
}

func checkPassword(r *http.Request, password string) (user string, ok bool) {
	user, given, _ := r.BasicAuth()
	givenSum, expectedSum := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(password))
	return user, subtle.ConstantTimeCompare(givenSum[:], expectedSum[:]) == 1
}

// requirePassword makes a browser ask for the password.
func requirePassword(next http.Handler, password string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ok := checkPassword(r, password); !ok {
			w.Header().Set("WWW-Authenticate", `Basic realm="Hark console", charset="UTF-8"`)
			http.Error(w, "The console needs its password.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// serve answers requests until ctx ends, and then waits briefly for those in progress.
func (s *consoleServer) serve(ctx context.Context) error {
	server := &http.Server{Handler: s.handler, ReadHeaderTimeout: consoleReadTimeout, WriteTimeout: consoleWriteTimeout, IdleTimeout: consoleReadTimeout}
	defer server.Close()
	served := make(chan error, 1)
	go func() { served <- server.Serve(s.socket) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), consoleShutdownTimeout)
	defer cancel()
	err := server.Shutdown(shutdownCtx)
	if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
		return serveErr
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

func (s *consoleServer) close() {
	s.socket.Close()
	s.console.Close()
}

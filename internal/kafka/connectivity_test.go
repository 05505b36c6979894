package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/hark-go/hark/internal/certtest"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
)

func startBroker(t *testing.T, opts ...kfake.Opt) string {
	t.Helper()
	c, err := kfake.NewCluster(append(opts, kfake.NumBrokers(1))...)
	assertNoError(t, err)
	t.Cleanup(c.Close)
	return c.ListenAddrs()[0]
}

// startServer returns the address of a server that runs handle for each connection.
func startServer(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	assertNoError(t, err)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { conn.Close() })
			wg.Go(func() { handle(conn); conn.Close() })
		}
	})
	t.Cleanup(func() { l.Close(); wg.Wait() })
	return l.Addr().String()
}

func discardInput(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

// reserveClosedPort returns an address that refuses connections and on which no
// other test can listen.
func reserveClosedPort(t *testing.T) string {
	conn, err := net.Dial("tcp", startServer(t, discardInput))
	assertNoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

type connectivityCase struct {
	name         string
	addr         string
	opts         []kgo.Opt
	expectedErr  error // nil if the check succeeds
	expectedText string
}

// runConnectivityCases uses a short timeout where only a timeout can produce the
// error, and otherwise one so long that reaching it fails the test.
func runConnectivityCases(t *testing.T, cases []connectivityCase) {
	var wg sync.WaitGroup
	for _, m := range cases {
		wg.Go(func() {
			t.Run(m.name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
				defer cancel()
				timeout := time.Hour
				if errors.Is(m.expectedErr, record.ErrUnreachable) {
					timeout = 3 * time.Second
				}
				err := checkConnectivityWithin(ctx, newClient(t, append(m.opts, kgo.SeedBrokers(m.addr))...), timeout)
				assertNoError(t, ctx.Err())
				if m.expectedErr == nil {
					assertNoError(t, err)
					return
				}
				assertError(t, err, m.expectedErr, m.expectedText)
				assertError(t, err, m.expectedErr, m.addr)
			})
		})
	}
	wg.Wait()
}

func listOptions(opts ...kgo.Opt) []kgo.Opt { return opts }

func buildSCRAMOption(user, password string) kgo.Opt {
	return kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism())
}

func TestCheckConnectivityExplainsNetworkErrors(t *testing.T) {
	t.Parallel()
	noDNS := &net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("no name server")
	}}}
	blockingDial := func(ctx context.Context, _, _ string) (net.Conn, error) { <-ctx.Done(); return nil, ctx.Err() }
	httpServer := startServer(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		discardInput(conn)
	})

	// The client knows the broker by another name, and cannot reach the one that it advertises.
	advertised, closed := startBroker(t), reserveClosedPort(t)
	externalDial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, map[string]string{"outside:9092": advertised, advertised: closed}[addr])
	}
	runConnectivityCases(t, []connectivityCase{
		{"nothing listens", closed, nil, record.ErrUnreachable, "refused"},
		{"DNS", "kafka.invalid:9092", listOptions(kgo.Dialer(noDNS.DialContext)), record.ErrUnreachable, "check the host name"},
		{"dial timeout", closed, listOptions(kgo.Dialer(blockingDial)), record.ErrUnreachable, "no response"},
		{"unresponsive server", startServer(t, discardInput), nil, record.ErrUnreachable, "no response"},
		{"proxy with no broker", startServer(t, func(net.Conn) {}), nil, record.ErrUnreachable, "broker is running"},
		{"web server", httpServer, nil, record.ErrUnreachable, "Kafka broker's port"},
		{"advertised address", "outside:9092", listOptions(kgo.Dialer(externalDial)), record.ErrUnreachable, "advertised.listeners"},
	})
}

func TestCheckConnectivityExplainsSecurityErrors(t *testing.T) {
	t.Parallel()
	ca, untrustedCA := certtest.NewCA("ours"), certtest.NewCA("theirs")
	server := ca.Issue("127.0.0.1").TLS()
	encrypted := startBroker(t, kfake.TLS(&tls.Config{Certificates: server}))
	mutual := &tls.Config{Certificates: server, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool()}
	mutual12 := mutual.Clone()
	mutual12.MaxVersion = tls.VersionTLS12
	saslBroker := startBroker(t, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "ann", "right"))
	trustOption := kgo.DialTLSConfig(&tls.Config{RootCAs: ca.Pool()})
	signedBy := func(signer certtest.Identity) []kgo.Opt {
		return listOptions(kgo.DialTLSConfig(&tls.Config{RootCAs: ca.Pool(), Certificates: signer.Issue("ann").TLS()}))
	}
	runConnectivityCases(t, []connectivityCase{
		{"TLS", encrypted, listOptions(trustOption), nil, ""},
		{"mutual TLS", startBroker(t, kfake.TLS(mutual)), signedBy(ca), nil, ""},
		{"SCRAM", saslBroker, listOptions(buildSCRAMOption("ann", "right")), nil, ""},
		{"no TLS", encrypted, nil, record.ErrTLS, "expects TLS"},
		{"unknown CA", encrypted, listOptions(kgo.DialTLSConfig(&tls.Config{RootCAs: untrustedCA.Pool()})), record.ErrTLS, "RootCAs"},
		{"host name", startBroker(t, kfake.TLS(&tls.Config{Certificates: ca.Issue("other").TLS()})), listOptions(trustOption), record.ErrTLS, "ServerName"},
		{"no client certificate", startBroker(t, kfake.TLS(mutual)), listOptions(trustOption), record.ErrTLS, "client certificate"},
		{"no client certificate in TLS 1.2", startBroker(t, kfake.TLS(mutual12)), listOptions(trustOption), record.ErrTLS, "client certificate"},
		{"foreign client certificate", startBroker(t, kfake.TLS(mutual)), signedBy(untrustedCA), record.ErrTLS, "client certificate"},
		{"password", saslBroker, listOptions(buildSCRAMOption("ann", "wrong")), record.ErrAuthentication, "password"},
		{"mechanism", saslBroker, listOptions(kgo.SASL(oauth.Auth{Token: "t"}.AsMechanism())), record.ErrAuthentication, "use PLAIN, SCRAM-SHA-256"},
		{"no SASL", saslBroker, nil, record.ErrAuthentication, "expects SASL"},
	})
}

func TestCheckConnectivityExplainsSecurityErrorsOnKafka(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	secure, trustOption, saslConfig := c.SecureBrokers[0], kgo.DialTLSConfig(c.TLS), buildSCRAMOption(c.User, c.Password)
	otherName := c.TLS.Clone()
	otherName.ServerName = "other"
	runConnectivityCases(t, []connectivityCase{
		{"SCRAM over TLS", secure, listOptions(trustOption, saslConfig), nil, ""},
		{"no TLS", secure, listOptions(saslConfig), record.ErrTLS, "expects TLS"},
		{"TLS to a plain port", c.Brokers[0], listOptions(trustOption), record.ErrTLS, "does not use TLS"},
		{"unknown CA", secure, listOptions(kgo.DialTLS(), saslConfig), record.ErrTLS, "RootCAs"},
		{"host name", secure, listOptions(kgo.DialTLSConfig(otherName), saslConfig), record.ErrTLS, "ServerName"},
		{"SCRAM password", secure, listOptions(trustOption, buildSCRAMOption(c.User, "wrong")), record.ErrAuthentication, "password"},
		{"PLAIN password", secure, listOptions(trustOption, kgo.SASL(plain.Auth{User: c.User, Pass: "wrong"}.AsMechanism())), record.ErrAuthentication, "password"},
		{"mechanism", secure, listOptions(trustOption, kgo.SASL(disabledMechanism{plain.Auth{User: "u", Pass: "p"}.AsMechanism()})), record.ErrAuthentication, "not enabled GSSAPI"},
		{"no SASL", secure, listOptions(trustOption), record.ErrAuthentication, "expects SASL"},
		{"SASL to a plain port", c.Brokers[0], listOptions(saslConfig), record.ErrAuthentication, "does not use SASL"},
	})
}

// kfake reads a TLS ClientHello as the start of a very large request, and waits for
// the rest.
func TestCheckConnectivityExplainsUnresponsivePlaintextPort(t *testing.T) {
	t.Parallel()
	options := []kgo.Opt{kgo.SeedBrokers(startBroker(t)), kgo.DialTLS()}
	for _, pool := range []*SocketPool{nil, new(SocketPool)} { // a pool replaces the TLS option
		err := checkConnectivityWithin(t.Context(), newClient(t, pool.WrapOptions(options)...), time.Second)
		assertError(t, err, record.ErrTLS, "does not use TLS")
	}
}

func TestCheckConnectivityWaitsForStartingBroker(t *testing.T) {
	t.Parallel()
	addr, closed, proxy := startBroker(t), reserveClosedPort(t), startServer(t, func(net.Conn) {})
	var dials atomic.Int32
	startingDial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		stages := []string{closed, closed, proxy, proxy, proxy, proxy, addr}
		return new(net.Dialer).DialContext(ctx, network, stages[min(int(dials.Add(1)), len(stages))-1])
	}
	assertNoError(t, checkConnectivityWithin(t.Context(), newClient(t, kgo.SeedBrokers(addr), kgo.Dialer(startingDial)), kafkatest.WaitTimeout))
}

func TestCheckConnectivityNeedsOneResponsiveSeed(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	cl := newClient(t, kgo.SeedBrokers(startServer(t, discardInput), reserveClosedPort(t), c.Brokers[0]), kgo.RequestTimeoutOverhead(15*time.Minute))
	assertNoError(t, checkConnectivityWithin(ctx, cl, time.Hour))
	assertNoError(t, cl.Ping(ctx))
}

func TestCheckConnectivityReturnsWhenContextIsCanceled(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	addr := startServer(t, func(conn net.Conn) { cancel(); discardInput(conn) })
	cl := newClient(t, kgo.SeedBrokers(addr), kgo.RequestTimeoutOverhead(15*time.Minute))
	assertError(t, checkConnectivityWithin(ctx, cl, time.Hour), context.Canceled, "")
}

// disabledMechanism has the name of a mechanism that the test broker does not enable.
type disabledMechanism struct{ sasl.Mechanism }

func (disabledMechanism) Name() string { return "GSSAPI" }

package netfault_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hark-go/hark/internal/netfault"
)

const (
	waitTimeout   = time.Minute
	silencePeriod = 50 * time.Millisecond // how long a test reads to show that nothing arrives

	// Minimal frames: a length of 2, and the API key.
	produceRequest = "\x00\x00\x00\x02\x00\x00"
	fetchRequest   = "\x00\x00\x00\x02\x00\x01"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is an Injector in front of a loopback listener that stands in for a broker.
type fixture struct {
	*netfault.Injector
	t            *testing.T
	broker       net.Listener
	proxyAddress string // empty if clients use Dial
}

func newFixture(t *testing.T, isProxied bool) *fixture {
	t.Parallel()
	broker, err := net.Listen("tcp", "127.0.0.1:0")
	assertError(t, err, nil)
	t.Cleanup(func() { broker.Close() })
	f := &fixture{Injector: netfault.New(), t: t, broker: broker}
	t.Cleanup(f.Close)
	if isProxied {
		f.proxyAddress, err = f.Listen(broker.Addr().String())
		assertError(t, err, nil)
	}
	return f
}

func runOnBothTransports(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	t.Run("Dial", func(t *testing.T) { test(t, newFixture(t, false)) })
	t.Run("Listen", func(t *testing.T) { test(t, newFixture(t, true)) })
}

func (f *fixture) dialBroker(ctx context.Context) (net.Conn, error) {
	if f.proxyAddress != "" {
		return new(net.Dialer).DialContext(ctx, "tcp", f.proxyAddress)
	}
	return f.Dial(ctx, "tcp", f.broker.Addr().String())
}

// openConnection returns both ends of a connection that has relayed data in each direction.
func (f *fixture) openConnection() (client, server net.Conn) {
	f.t.Helper()
	client, err := f.dialBroker(f.t.Context())
	assertError(f.t, err, nil)
	server, err = f.broker.Accept()
	assertError(f.t, err, nil)
	f.t.Cleanup(func() { client.Close(); server.Close() })
	assertRelayed(f.t, client, server, "request")
	assertRelayed(f.t, server, client, "response")
	return client, server
}

// assertReset checks that conn was closed as Reset documents for the fixture's transport.
func (f *fixture) assertReset(conn net.Conn) {
	f.t.Helper()
	expected := io.EOF
	if f.proxyAddress != "" {
		expected = syscall.ECONNRESET
	}
	assertError(f.t, readByte(conn, waitTimeout), expected)
}

func assertError(t *testing.T, actual, expected error) {
	t.Helper()
	if !errors.Is(actual, expected) {
		t.Fatalf("error = %v, expected %v", actual, expected)
	}
}

func writeData(t *testing.T, conn net.Conn, data string) {
	t.Helper()
	_, err := io.WriteString(conn, data)
	assertError(t, err, nil)
}

func readByte(conn net.Conn, timeout time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(timeout)) // if conn is closed, Read returns the error
	_, err := conn.Read(make([]byte, 1))
	return err
}

func assertReceived(t *testing.T, conn net.Conn, expected string) {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(waitTimeout))
	actual := make([]byte, len(expected))
	if _, err := io.ReadFull(conn, actual); err != nil || string(actual) != expected {
		t.Fatalf("read %q, %v; expected %q", actual, err, expected)
	}
}

func assertRelayed(t *testing.T, from, to net.Conn, data string) {
	t.Helper()
	writeData(t, from, data)
	assertReceived(t, to, data)
}

func assertNothingReceived(t *testing.T, conn net.Conn) {
	t.Helper()
	assertError(t, readByte(conn, silencePeriod), os.ErrDeadlineExceeded)
}

func assertElapsed(t *testing.T, start time.Time, minimum time.Duration) {
	t.Helper()
	if elapsed := time.Since(start); elapsed < minimum {
		t.Fatalf("elapsed time = %v, expected at least %v", elapsed, minimum)
	}
}

func TestStallHoldsDataAndCloseUntilRestore(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, f *fixture) {
		client, server := f.openConnection()
		f.Stall()
		writeData(t, client, "a")
		client.Close()
		assertNothingReceived(t, server)
		f.Restore()
		assertReceived(t, server, "a")
		assertError(t, readByte(server, waitTimeout), io.EOF)
	})
}

func TestStallBlocksDial(t *testing.T) {
	f := newFixture(t, false)
	f.Stall()
	ctx, cancel := context.WithTimeout(t.Context(), silencePeriod)
	defer cancel()
	_, err := f.dialBroker(ctx)
	assertError(t, err, context.DeadlineExceeded)
}

func TestDelayAppliesToBothDirections(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, f *fixture) {
		const delay = 50 * time.Millisecond
		client, server := f.openConnection()
		f.Delay(delay)
		start := time.Now()
		assertRelayed(t, client, server, "a")
		assertRelayed(t, server, client, "b")
		assertElapsed(t, start, 2*delay)
	})
}

func TestResetDropsStalledDataAndAllowsNewConnections(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, f *fixture) {
		client, server := f.openConnection()
		f.Stall()
		writeData(t, client, "a")
		f.Reset()
		f.Restore()
		f.assertReset(client)
		f.assertReset(server)
		f.openConnection()
	})
}

func TestRefuseClosesBothEndsAndFailsDial(t *testing.T) {
	f := newFixture(t, false)
	client, server := f.openConnection()
	f.Refuse()
	f.assertReset(client)
	f.assertReset(server)
	_, err := f.dialBroker(t.Context())
	assertError(t, err, syscall.ECONNREFUSED)
}

func TestDiscardIsPermanentForActiveConnectionsOnly(t *testing.T) {
	f := newFixture(t, true)
	activeClient, activeServer := f.openConnection()
	idleClient, idleServer := f.openConnection()
	f.Discard()
	for range 10 { // gives the relay time to read before Restore
		writeData(t, activeClient, "a")
		assertNothingReceived(t, activeServer)
	}
	f.Restore()
	writeData(t, activeServer, "b")
	assertNothingReceived(t, activeClient)
	activeClient.Close()
	assertNothingReceived(t, activeServer)

	f.ResetDiscarding()
	f.assertReset(activeServer)
	assertRelayed(t, idleClient, idleServer, "c")
}

func TestProxyForwardsHalfClose(t *testing.T) {
	client, server := newFixture(t, true).openConnection()
	assertError(t, client.(*net.TCPConn).CloseWrite(), nil)
	assertError(t, readByte(server, waitTimeout), io.EOF)
	assertRelayed(t, server, client, "a")
}

func TestProxyClosesClientIfBrokerIsDown(t *testing.T) {
	f := newFixture(t, true)
	f.broker.Close()
	client, err := f.dialBroker(t.Context())
	assertError(t, err, nil)
	defer client.Close()
	assertError(t, readByte(client, waitTimeout), io.EOF)
}

func TestDeliverProduceLateAffectsOneRequest(t *testing.T) {
	const delay = 100 * time.Millisecond
	f := newFixture(t, false)
	client, server := f.openConnection()
	delivered := f.DeliverProduceLate(delay)
	assertRelayed(t, client, server, fetchRequest)
	start := time.Now()
	writeData(t, client, produceRequest)
	f.assertReset(client)
	assertReceived(t, server, produceRequest)
	assertElapsed(t, start, delay)
	select {
	case <-delivered:
		t.Fatal("delivered was closed before the response")
	default:
	}
	writeData(t, server, "response")
	<-delivered

	client, server = f.openConnection()
	assertRelayed(t, client, server, produceRequest)
	assertRelayed(t, server, client, "response")
}

func TestDeliverProducesLateRepeats(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, f *fixture) {
		const delay = 50 * time.Millisecond
		f.DeliverProducesLate(delay)
		for range 2 {
			client, server := f.openConnection()
			start := time.Now()
			writeData(t, client, produceRequest)
			f.assertReset(client)
			assertReceived(t, server, produceRequest)
			assertElapsed(t, start, delay)
			assertError(t, readByte(server, waitTimeout), io.EOF)
			assertElapsed(t, start, 2*delay)
		}
	})
}

func TestDeliverProducesLateExemptsRetries(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, f *fixture) {
		f.DeliverProducesLate(time.Hour)
		client, _ := f.openConnection()
		writeData(t, client, produceRequest)
		f.assertReset(client)
		client, server := f.openConnection()
		assertRelayed(t, client, server, produceRequest)
	})
}

func TestLatencyDialerPipelinesWrites(t *testing.T) {
	const latency, writeCount = 200 * time.Millisecond, 500 // sequential delays would exceed waitTimeout
	broker := newFixture(t, false).broker
	client, err := netfault.NewLatencyDialer(latency)(t.Context(), "tcp", broker.Addr().String())
	assertError(t, err, nil)
	defer client.Close()
	server, err := broker.Accept()
	assertError(t, err, nil)
	defer server.Close()

	start, expected := time.Now(), ""
	for i := range writeCount {
		data := string(rune('a' + i%26))
		writeData(t, client, data)
		expected += data
	}
	assertReceived(t, server, expected)
	assertElapsed(t, start, latency)
}

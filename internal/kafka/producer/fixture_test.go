package producer

import (
	"errors"
	"net"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertError(t *testing.T, err, sentinel error, text string) {
	t.Helper()
	if !errors.Is(err, sentinel) || !strings.Contains(err.Error(), text) {
		t.Fatalf("actual error %v, expected %q with %q", err, sentinel, text)
	}
}

// reserveClosedPort returns an address that refuses connections. It is the client side of
// a connection, so that no other test can listen on it.
func reserveClosedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assertNoError(t, err)
	t.Cleanup(func() { listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	assertNoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

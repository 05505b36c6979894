package kafka

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// scriptedSocket discards writes, and returns responses one byte at a time unless isBuffered.
type scriptedSocket struct {
	net.Conn
	responses            bytes.Buffer
	readErr              error // replaces the responses, after readTime
	readTime             time.Duration
	isBuffered, isClosed bool
}

func (s *scriptedSocket) Read(buffer []byte) (int, error) {
	switch {
	case s.readErr != nil:
		time.Sleep(s.readTime)
		return 0, s.readErr
	case s.isBuffered:
		return s.responses.Read(buffer)
	}
	return iotest.OneByteReader(&s.responses).Read(buffer)
}
func (s *scriptedSocket) Write(frame []byte) (int, error) { return len(frame), nil }
func (s *scriptedSocket) Close() error {
	s.isClosed = true
	return nil
}

// dialScripted returns a connection of pool, and its first socket.
func dialScripted(t *testing.T, pool *SocketPool) (*pooledConn, *scriptedSocket) {
	pipe, _ := net.Pipe()
	s := &scriptedSocket{Conn: pipe}
	d := &poolDialer{pool: pool, idleTimeout: 30 * time.Second, dialSocket: func(context.Context, string, string) (net.Conn, error) { return s, nil }}
	conn, err := d.dialConn(t.Context(), "tcp", "broker:9092")
	if err != nil {
		t.Fatal(err)
	}
	return conn.(*pooledConn), s
}

// writeRequest writes the request of resp, and returns a function that reads resp.
func writeRequest(t *testing.T, conn *pooledConn, req kmsg.Request, resp kmsg.Response) (readResponse func()) {
	t.Helper()
	const correlationID = 7
	if _, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("shop")).AppendRequest(nil, req, correlationID)); err != nil {
		t.Fatal(err)
	}
	resp.SetVersion(req.GetVersion())
	body := kbin.AppendInt32(nil, correlationID)
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		body = append(body, 0)
	}
	frame := kbin.AppendBytes(nil, resp.AppendTo(body))
	conn.socket.Conn.(*scriptedSocket).responses.Write(frame)
	return func() {
		actual := make([]byte, len(frame))
		if _, err := io.ReadFull(conn, actual); err != nil || !bytes.Equal(actual, frame) {
			t.Fatalf("read %x, %v, expected %x", actual, err, frame)
		}
	}
}

func writeHeartbeat(t *testing.T, conn *pooledConn) (readResponse func()) {
	t.Helper()
	return writeRequest(t, conn, &kmsg.HeartbeatRequest{Version: 4}, new(kmsg.HeartbeatResponse))
}

func TestConnectionGivesUpItsSocketOnlyAfterAShareableResponse(t *testing.T) {
	for name, test := range map[string]struct {
		req      kmsg.Request
		resp     kmsg.Response
		isShared bool
	}{
		"heartbeat":                    {&kmsg.HeartbeatRequest{Version: 4}, &kmsg.HeartbeatResponse{}, true},
		"heartbeat with no tags":       {&kmsg.HeartbeatRequest{Version: 1}, &kmsg.HeartbeatResponse{}, true},
		"no throttle time in version":  {&kmsg.MetadataRequest{Version: 1}, &kmsg.MetadataResponse{}, false},
		"throttled":                    {&kmsg.HeartbeatRequest{Version: 4}, &kmsg.HeartbeatResponse{ThrottleMillis: 1}, false},
		"before authentication":        {&kmsg.ApiVersionsRequest{}, &kmsg.ApiVersionsResponse{}, false},
		"during authentication":        {&kmsg.SASLAuthenticateRequest{Version: 2}, &kmsg.SASLAuthenticateResponse{}, false},
		"fetch with no wait":           {&kmsg.FetchRequest{Version: 11, ReplicaID: -1, MinBytes: 1}, &kmsg.FetchResponse{}, true},
		"fetch by ID with no wait":     {&kmsg.FetchRequest{Version: 15, MinBytes: 1}, &kmsg.FetchResponse{}, true},
		"long poll":                    {&kmsg.FetchRequest{Version: 12, MaxWaitMillis: 1}, &kmsg.FetchResponse{}, false},
		"long poll by ID":              {&kmsg.FetchRequest{Version: 15, MaxWaitMillis: 1}, &kmsg.FetchResponse{}, false},
		"produce":                      {&kmsg.ProduceRequest{Version: 9}, &kmsg.ProduceResponse{}, false},
		"share fetch":                  {&kmsg.ShareFetchRequest{Version: 1}, &kmsg.ShareFetchResponse{}, false},
		"acknowledgment of share lock": {&kmsg.ShareAcknowledgeRequest{Version: 1}, &kmsg.ShareAcknowledgeResponse{}, false},
	} {
		conn, _ := dialScripted(t, new(SocketPool))
		writeRequest(t, conn, test.req, test.resp)()
		if isShared := conn.socket == nil; isShared != test.isShared {
			t.Errorf("%s: isShared is %t", name, isShared)
		}
	}
}

func TestConnectionKeepsItsSocketUntilTheLastPipelinedResponse(t *testing.T) {
	conn, _ := dialScripted(t, new(SocketPool))
	readFirst, readSecond := writeHeartbeat(t, conn), writeHeartbeat(t, conn)
	readFirst()
	if conn.socket == nil {
		t.Fatal("the socket is idle with a request in flight")
	}
	readSecond()
	if conn.socket != nil {
		t.Error("the socket is not idle after the last response")
	}
}

func TestConnectionKeepsItsSocketWhileAResponseIsOnlyBuffered(t *testing.T) {
	conn, s := dialScripted(t, new(SocketPool))
	s.isBuffered = true
	writeHeartbeat(t, conn)
	writeHeartbeat(t, conn)
	if _, err := conn.Read(make([]byte, 4096)); err != nil || s.responses.Len() != 0 || conn.socket == nil {
		t.Fatalf("Read returned %v and left %d bytes, and the socket is %v", err, s.responses.Len(), conn.socket)
	}
	writeHeartbeat(t, conn)()
	if conn.socket != nil {
		t.Error("the socket is not idle after the next response")
	}
}

// assertWriteFindsNoSocket expects the failure after which kgo sends req on a new connection.
func assertWriteFindsNoSocket(t *testing.T, conn *pooledConn, req kmsg.Request) {
	t.Helper()
	if n, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 0)); n != 0 || !errors.Is(err, errNoIdleSocket) {
		t.Errorf("Write returned %d, %v, expected 0, errNoIdleSocket", n, err)
	}
}

func TestNewConnectionBorrowsNoSocketThatWasIdleBeforeItOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := new(SocketPool)
		oldConn, _ := dialScripted(t, pool)
		writeHeartbeat(t, oldConn)()
		time.Sleep(time.Second)
		newConn, newSocket := dialScripted(t, pool)
		writeHeartbeat(t, newConn)()
		writeHeartbeat(t, newConn)
		if newConn.socket.Conn != newSocket {
			t.Error("the new connection has borrowed the old socket")
		}
	})
}

func TestFailedReadClosesIdleSockets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, test := range map[string]struct {
			readErr  error
			readTime time.Duration
			isClosed bool
		}{
			"closed by the broker": {io.EOF, 0, true},
			"black-holed":          {os.ErrDeadlineExceeded, 10 * time.Second, true},
			"canceled":             {os.ErrDeadlineExceeded, time.Second, false},
		} {
			pool := new(SocketPool)
			conn, failed := dialScripted(t, pool)
			other, idle := dialScripted(t, pool)
			writeHeartbeat(t, other)()
			writeHeartbeat(t, conn)
			failed.readErr, failed.readTime = test.readErr, test.readTime
			_, err := conn.Read(make([]byte, 1))
			conn.Close()
			if !errors.Is(err, test.readErr) || !failed.isClosed || idle.isClosed != test.isClosed {
				t.Errorf("%s: Read returned %v; isClosed is %t for its socket and %t for the idle one", name, err, failed.isClosed, idle.isClosed)
			}
		}
	})
}

func TestShareSessionBorrowsNoSocketWithALimitedSASLSession(t *testing.T) {
	conn, _ := dialScripted(t, new(SocketPool))
	writeRequest(t, conn, &kmsg.SASLAuthenticateRequest{Version: 2}, &kmsg.SASLAuthenticateResponse{SessionLifetimeMillis: 3_600_000})()
	writeHeartbeat(t, conn)()
	assertWriteFindsNoSocket(t, conn, &kmsg.ShareFetchRequest{Version: 1})
	writeHeartbeat(t, conn)
	assertWriteFindsNoSocket(t, conn, &kmsg.ShareFetchRequest{Version: 1}) // nor is it pipelined on one
}

func TestSocketIsNotBorrowedNearTheEndOfItsSASLSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, s := dialScripted(t, new(SocketPool))
		writeRequest(t, conn, &kmsg.SASLAuthenticateRequest{Version: 2}, &kmsg.SASLAuthenticateResponse{SessionLifetimeMillis: 9000})()
		writeHeartbeat(t, conn)()
		time.Sleep(5 * time.Second)
		writeHeartbeat(t, conn)()
		time.Sleep(2 * time.Second)
		assertWriteFindsNoSocket(t, conn, new(kmsg.HeartbeatRequest))
		if !s.isClosed {
			t.Error("the socket is open after two thirds of its session")
		}
	})
}

func TestSurplusSocketsExpireAndTheOthersStayOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const burstSize = 10
		pool := new(SocketPool)
		conn, _ := dialScripted(t, pool)
		sockets := pool.byAddress[conn.address]
		sockets.missCount = burstSize
		writeHeartbeat(t, conn)()
		for range burstSize - 1 {
			other, _ := dialScripted(t, pool)
			writeHeartbeat(t, other)()
		}
		for second := 1; second <= 60; second++ {
			time.Sleep(time.Second)
			writeHeartbeat(t, conn)()
			expected := burstSize
			if time.Duration(second)*time.Second >= surplusIdleTimeout {
				expected = baseIdleSocketCount
			}
			if len(sockets.idle) != expected {
				t.Fatalf("%d sockets are idle after %d s, expected %d", len(sockets.idle), second, expected)
			}
		}
	})
}

package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var errNoIdleSocket = fmt.Errorf("the connection has given up its socket, and no other is idle: %w", net.ErrClosed)

// pooledConn is a connection of a kgo client in a [SocketPool]. It starts with a socket of
// its own, gives that to the pool after a response, and takes an idle one for its next
// request. If there is none, the write fails before its first byte, upon which kgo sends
// the request on a new connection. So kgo authenticates every socket.
//
// It keeps its socket while a request is in flight, after a response that may have muted
// the socket for a quota, and permanently from its first dedicated request; see [requestFrame].
//
// kgo writes one whole request at a time, and reads only while one is in flight.
type pooledConn struct {
	dialer                *poolDialer
	network, address      string
	localAddr, remoteAddr net.Addr // of the first socket
	openedAt              time.Time
	openCtx               context.Context // canceled by Close, under mu
	cancel                context.CancelFunc

	mu                          sync.Mutex // guards the fields below; never held across a read, a write or a dial
	socket                      *socket    // nil between requests
	isBorrowed                  bool       // socket was taken from the pool, so kgo does not know when its SASL session ends
	isDedicated                 bool
	inFlight                    []requestFrame // empty if isDedicated
	response                    responseFrame  // of inFlight[0]
	readDeadline, writeDeadline time.Time
}

func newPooledConn(dialer *poolDialer, network, address string, conn net.Conn) *pooledConn {
	ctx, cancel := context.WithCancel(context.Background())
	return &pooledConn{
		dialer: dialer, network: network, address: address, localAddr: conn.LocalAddr(), remoteAddr: conn.RemoteAddr(),
		openedAt: time.Now(), openCtx: ctx, cancel: cancel, socket: &socket{Conn: conn},
	}
}

func (c *pooledConn) Write(frame []byte) (int, error) {
	s, err := c.beginRequest(frame)
	if err != nil {
		return 0, err
	}
	n, err := s.Write(frame)
	if secured, ok := s.Conn.(*tls.Conn); ok && err != nil {
		secured.NetConn().Close() // or Close would wait five seconds to write an alert
	}
	return n, err
}

// beginRequest returns the socket on which to write frame.
func (c *pooledConn) beginRequest(frame []byte) (*socket, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.openCtx.Err() != nil:
		return nil, net.ErrClosed
	case c.isDedicated:
		return c.socket, nil
	}
	request := parseRequestFrame(frame)
	var err error
	switch {
	case request.key == kmsg.SASLHandshake:
		c.isBorrowed = false
		if c.socket == nil {
			err = c.dialSocketLocked() // kgo does not retry a reauthentication
		}
	case c.socket == nil:
		err = c.borrowSocketLocked(request.isDedicated)
	case c.isBorrowed && (len(c.inFlight) == 0 || request.isDedicated) && !c.socket.isUsable(request.isDedicated):
		err = errNoIdleSocket
	}
	if err != nil {
		return nil, err
	}
	c.inFlight = append(c.inFlight, request)
	if request.isDedicated {
		c.isDedicated, c.inFlight = true, nil
	}
	return c.socket, nil
}

func (c *pooledConn) borrowSocketLocked(isDedicated bool) error {
	c.dialer.updateSockets(c.address, func(a *addressSockets) { c.socket = a.takeIdle(c.openedAt, isDedicated) })
	if c.socket == nil {
		return errNoIdleSocket
	}
	c.isBorrowed = true
	c.applyDeadlinesLocked()
	return nil
}

// dialSocketLocked releases mu during the dial.
func (c *pooledConn) dialSocketLocked() error {
	ctx := c.openCtx
	if !c.writeDeadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, c.writeDeadline)
		defer cancel()
	}
	c.mu.Unlock()
	conn, err := c.dialer.dialSocket(ctx, c.network, c.address)
	c.mu.Lock()
	if err != nil {
		return err
	}
	if c.openCtx.Err() != nil {
		return errors.Join(net.ErrClosed, conn.Close())
	}
	c.socket = &socket{Conn: conn}
	c.dialer.updateSockets(c.address, func(a *addressSockets) { a.borrowerCount-- })
	c.applyDeadlinesLocked()
	return nil
}

// applyDeadlinesLocked replaces the deadlines of the socket's previous holder.
func (c *pooledConn) applyDeadlinesLocked() {
	_ = c.socket.SetReadDeadline(c.readDeadline) // a closed socket fails the write too
	_ = c.socket.SetWriteDeadline(c.writeDeadline)
}

func (c *pooledConn) Read(buffer []byte) (int, error) {
	c.mu.Lock()
	s, isDedicated := c.socket, c.isDedicated
	c.mu.Unlock()
	switch {
	case s == nil:
		return 0, errNoIdleSocket
	case isDedicated:
		return s.Read(buffer)
	}
	startedAt := time.Now()
	n, err := s.Read(buffer)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.openCtx.Err() != nil:
	case err == nil:
		c.scanResponsesLocked(buffer[:n])
	case !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(startedAt) >= minUnresponsiveTime:
		// The broker or the network has failed, and each idle socket would fail one more request.
		c.dialer.updateSockets(c.address, (*addressSockets).expireIdle)
	}
	return n, err
}

// scanResponsesLocked follows the responses in data, and gives up the socket after the last.
// It keeps the socket if data ends two responses: kgo has only buffered the second, and would
// discard it if the next write failed.
func (c *pooledConn) scanResponsesLocked(data []byte) {
	isShareable, completeCount := false, 0
	for len(data) > 0 {
		if len(c.inFlight) == 0 { // no broker sends this, so no other client may read it
			c.isDedicated = true
			return
		}
		request := c.inFlight[0]
		data = c.response.consumeBytes(data, request)
		if !c.response.isComplete() {
			continue
		}
		if request.key == kmsg.SASLAuthenticate {
			c.socket.sessionEnd = c.response.parseSessionEnd(request)
		}
		completeCount++
		isShareable = completeCount == 1 && c.response.isUnthrottled(request)
		c.inFlight, c.response = c.inFlight[1:], responseFrame{}
	}
	if isShareable && len(c.inFlight) == 0 {
		c.socket.idleSince = time.Now()
		c.dialer.updateSockets(c.address, func(a *addressSockets) {
			a.idle = append(a.idle, c.socket)
			a.borrowerCount++
		})
		c.socket = nil
	}
}

// Close closes the socket that c holds, and any idle one that the other connections cannot use.
func (c *pooledConn) Close() error {
	c.mu.Lock()
	s, wasClosed := c.socket, c.openCtx.Err() != nil
	c.cancel()
	c.mu.Unlock()
	if wasClosed {
		return net.ErrClosed
	}
	c.dialer.updateSockets(c.address, func(a *addressSockets) {
		a.connCount--
		if s == nil {
			a.borrowerCount--
		}
	})
	if s == nil {
		return nil
	}
	return s.Close()
}

func (c *pooledConn) LocalAddr() net.Addr  { return c.localAddr }
func (c *pooledConn) RemoteAddr() net.Addr { return c.remoteAddr }

func (c *pooledConn) SetDeadline(deadline time.Time) error {
	return errors.Join(c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline))
}

func (c *pooledConn) SetReadDeadline(deadline time.Time) error {
	return c.storeDeadline(&c.readDeadline, deadline, net.Conn.SetReadDeadline)
}

func (c *pooledConn) SetWriteDeadline(deadline time.Time) error {
	return c.storeDeadline(&c.writeDeadline, deadline, net.Conn.SetWriteDeadline)
}

// storeDeadline sets field, and applies deadline to the socket if c holds one.
func (c *pooledConn) storeDeadline(field *time.Time, deadline time.Time, apply func(net.Conn, time.Time) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	*field = deadline
	if c.socket == nil {
		return nil
	}
	return apply(c.socket.Conn, deadline)
}

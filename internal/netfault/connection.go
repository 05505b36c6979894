package netfault

import (
	"context"
	"net"

	"github.com/hark-go/hark/internal/retry"
)

// connection is the Injector's two ends of one relayed connection. Its fields never change.
type connection struct {
	client, broker net.Conn
	ctx            context.Context // ends when the connection is closed
	cancel         context.CancelFunc

	// isProxied is true if both ends are TCP connections, whose directions close separately.
	// Otherwise client is a pipe, and the end of either direction closes the connection.
	isProxied bool
}

func newConnection(client, broker net.Conn, isProxied bool) *connection {
	ctx, cancel := context.WithCancel(context.Background())
	return &connection{client: client, broker: broker, ctx: ctx, cancel: cancel, isProxied: isProxied}
}

// forwardData writes data to one end. If the connection is proxied, the relay that reads from
// that end detects a failure.
func (c *connection) forwardData(to net.Conn, data []byte) {
	if _, err := to.Write(data); err != nil && !c.isProxied {
		c.closeEnds()
	}
}

func (c *connection) forwardEOF(to net.Conn) {
	if c.isProxied {
		_ = to.(*net.TCPConn).CloseWrite()
		return
	}
	c.closeEnds()
}

// deliverLate disconnects the client, and writes request to the broker after late.delay. It
// then blocks to keep the broker's end open, since a broker may drop a closed connection's requests.
func (c *connection) deliverLate(request []byte, late *lateProduce) {
	c.disableLinger(c.client)
	c.client.Close()
	if retry.Sleep(c.ctx, late.delay) {
		_, _ = c.broker.Write(request)
	}
	if late.delivered == nil {
		retry.Sleep(c.ctx, late.delay)
		return
	}
	<-c.ctx.Done() // forwardData closes the connection when it fails to write the response
	close(late.delivered)
}

func (c *connection) closeEnds() {
	c.cancel()
	c.client.Close()
	c.broker.Close()
}

func (c *connection) resetEnds() {
	c.disableLinger(c.client)
	c.disableLinger(c.broker)
	c.closeEnds()
}

// disableLinger makes closing end send a TCP reset, if the connection is proxied.
func (c *connection) disableLinger(end net.Conn) {
	if c.isProxied {
		_ = end.(*net.TCPConn).SetLinger(0)
	}
}

// readBufferSize returns the most bytes that one read relays. It bounds the size of a Produce
// request that can be delivered late, and the throughput under [Injector.Delay].
func (c *connection) readBufferSize() int {
	if c.isProxied {
		return 64 << 10
	}
	return 256 << 10
}

// addressedPipe is a pipe that reports the addresses of a TCP connection.
type addressedPipe struct {
	net.Conn
	tcp net.Conn
}

func (p addressedPipe) LocalAddr() net.Addr  { return p.tcp.LocalAddr() }
func (p addressedPipe) RemoteAddr() net.Addr { return p.tcp.RemoteAddr() }

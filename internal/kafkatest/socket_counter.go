package kafkatest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// SocketCounter counts the sockets that its Dial opens, as in kgo.Dialer(c.Dial). The zero
// value is ready, and safe for concurrent use.
type SocketCounter struct{ dialCount, openCount atomic.Int64 }

// DialCount returns how many sockets have been opened.
func (c *SocketCounter) DialCount() int { return int(c.dialCount.Load()) }

// OpenCount returns how many of them are not closed.
func (c *SocketCounter) OpenCount() int { return int(c.openCount.Load()) }

// Dial is net.Dialer.DialContext.
func (c *SocketCounter) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c.dialCount.Add(1)
	c.openCount.Add(1)
	return &countedSocket{conn, sync.OnceFunc(func() { c.openCount.Add(-1) })}, nil
}

type countedSocket struct {
	net.Conn
	onClose func()
}

func (s *countedSocket) Close() error {
	s.onClose()
	return s.Conn.Close()
}

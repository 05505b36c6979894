package netfault

import (
	"bytes"
	"context"
	"net"
	"time"
)

// NewLatencyDialer returns a dial function whose connections add latency to each round trip.
// Unlike [Injector.Delay], it delays writes concurrently, so requests stay pipelined, and it
// does not relay reads, so it adds no CPU time per fetched byte to a benchmark.
func NewLatencyDialer(latency time.Duration) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		writeCtx, cancel := context.WithCancel(context.Background())
		c := &latencyConn{Conn: conn, latency: latency, queue: make(chan delayedWrite, 1024), cancel: cancel, writeLoopDone: make(chan struct{})}
		go c.runWriteLoop(writeCtx)
		return c, nil
	}
}

// latencyConn queues each write for latency without blocking the writer. Close waits for its goroutine.
type latencyConn struct {
	net.Conn
	latency       time.Duration
	queue         chan delayedWrite
	cancel        context.CancelFunc
	writeLoopDone chan struct{}
}

type delayedWrite struct {
	dueAt time.Time
	data  []byte
}

func (c *latencyConn) Write(data []byte) (int, error) {
	select {
	case c.queue <- delayedWrite{time.Now().Add(c.latency), bytes.Clone(data)}:
		return len(data), nil
	case <-c.writeLoopDone:
		return 0, net.ErrClosed
	}
}

func (c *latencyConn) runWriteLoop(ctx context.Context) {
	defer close(c.writeLoopDone)
	for {
		select {
		case write := <-c.queue:
			time.Sleep(time.Until(write.dueAt))
			if _, err := c.Conn.Write(write.data); err != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

func (c *latencyConn) Close() error {
	c.cancel()
	err := c.Conn.Close()
	<-c.writeLoopDone
	return err
}

package kafkago

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaclient "github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
)

const retryInterval = 200 * time.Millisecond

// connectionPool is a kafka.Transport that carries kmsg requests, and whose
// connections can all be closed. It is safe for concurrent use. mu guards conns.
type connectionPool struct {
	engine.ThrottleGate
	addr        net.Addr
	transport   *kafka.Transport
	router      kafkaclient.Router // on Request
	formatter   *kmsg.RequestFormatter
	versions    sync.Map        // a broker's address to its *kmsg.ApiVersionsResponse
	lifetimeCtx context.Context // canceled by close
	cancel      context.CancelFunc

	mu    sync.Mutex
	conns map[*trackedConn]bool // nil once closed
}

// newPool does not connect yet. The transport caches the metadata of topics only.
func (s connectionConfig) newPool(topics ...string) *connectionPool {
	ctx, cancel := context.WithCancel(context.Background())
	pool := &connectionPool{
		addr: kafka.TCP(s.brokers...), lifetimeCtx: ctx, cancel: cancel, conns: map[*trackedConn]bool{},
		formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(s.clientID)),
	}
	pool.router = pool.Request
	pool.transport = &kafka.Transport{
		Dial: pool.withTracking(s.dial), DialTimeout: s.dialTimeout, IdleTimeout: s.idleTimeout,
		ClientID: s.clientID, TLS: s.tls, Resolver: s.resolver,
		MetadataTopics: append([]string{}, topics...), Context: ctx,
	}
	if s.sasl != nil {
		pool.transport.Dial, pool.transport.TLS = pool.withAuthentication(pool.transport.Dial, s.tls, s.sasl), nil
	}
	return pool
}

func isClosedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

func (pool *connectionPool) withTracking(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		pool.mu.Lock()
		defer pool.mu.Unlock()
		if pool.conns == nil {
			return nil, errors.Join(net.ErrClosed, conn.Close())
		}
		tracked := &trackedConn{conn, pool}
		pool.conns[tracked] = true
		return tracked, nil
	}
}

type trackedConn struct {
	net.Conn
	pool *connectionPool
}

func (c *trackedConn) Close() error {
	c.pool.mu.Lock()
	delete(c.pool.conns, c)
	c.pool.mu.Unlock()
	return c.Conn.Close()
}

// close also fails the requests in flight, which the transport would wait for.
func (pool *connectionPool) close() {
	pool.cancel()
	pool.mu.Lock()
	conns := pool.conns
	pool.conns = nil
	pool.mu.Unlock()
	for c := range conns {
		_ = c.Conn.Close()
	}
	pool.transport.CloseIdleConnections()
}

// Request implements engine.Conn.
func (pool *connectionPool) Request(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
	if err := pool.WaitForThrottle(ctx, broker, req); err != nil {
		return nil, err
	}
	return pool.sendRequest(ctx, broker, req)
}

// sendRequest is Request without the wait for a throttle time.
func (pool *connectionPool) sendRequest(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
	roundTripCtx, endRoundTrip := context.WithCancelCause(ctx)
	defer endRoundTrip(nil)
	resp, err := roundTrip[rawResponse](roundTripCtx, pool, rawRequest{ctx: ctx, pool: pool, broker: broker, req: req, endRoundTrip: endRoundTrip})
	if throttled, ok := errors.AsType[throttledResponse](context.Cause(roundTripCtx)); ok {
		return throttled.Response, nil
	}
	return resp.Response, err
}

func roundTrip[R kafka.Response](ctx context.Context, pool *connectionPool, req kafka.Request) (R, error) {
	resp, err := pool.transport.RoundTrip(ctx, pool.addr, req)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		pool.transport.CloseIdleConnections() // they may be unresponsive too, and each would cost another timeout
	}
	r, _ := resp.(R)
	return r, convertError(err)
}

// convertError converts kafka-go's error codes to kerr errors.
func convertError(err error) error {
	if code, ok := errors.AsType[kafka.Error](err); ok {
		return kerr.ErrorForCode(int16(code))
	}
	return err
}

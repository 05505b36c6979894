package kafka

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// baseIdleSocketCount sockets to an address stay open for the client's idle timeout.
	baseIdleSocketCount = 4

	// surplusIdleTimeout is the idle timeout of any further socket. It exceeds the period
	// of a listener's requests, so that a burst that recurs finds its sockets open.
	surplusIdleTimeout = 12 * time.Second
)

// SocketPool lets the kgo clients of one principal share sockets. A client's connection
// holds a socket only while it has a request in flight, so a slow request delays no other
// client. Requests keep their client ID, and with it their quota. See [pooledConn].
//
// The pool has no goroutine, and no socket once its clients are closed. The zero value
// is ready, and safe for concurrent use.
type SocketPool struct {
	mu        sync.Mutex // guards byAddress and its values; taken under pooledConn.mu
	byAddress map[string]*addressSockets
}

// addressSockets is the state of a SocketPool for one broker address.
type addressSockets struct {
	idle          []*socket // the most recently used is last
	connCount     int       // open connections
	borrowerCount int       // those of them that hold no socket
	missCount     int       // requests that found no idle socket; each permits one more
}

// socket is an authenticated connection to a broker. Its holder owns the fields.
type socket struct {
	net.Conn
	sessionEnd time.Time // before the broker ends its SASL session; zero if it never does
	idleSince  time.Time
}

// isUsable reports whether the SASL session of s is certain to outlast the next request.
// The holder of a dedicated socket would not know when to renew a session that another began.
func (s *socket) isUsable(isDedicated bool) bool {
	return s.sessionEnd.IsZero() || !isDedicated && time.Now().Before(s.sessionEnd)
}

// WrapOptions returns a copy of options with which a client uses p. The options of all
// clients of p must have the same dialer, TLS and SASL settings. A nil p shares nothing.
func (p *SocketPool) WrapOptions(options []kgo.Opt) []kgo.Opt {
	wrapped := slices.Clone(options)
	if p == nil {
		return wrapped
	}
	_ = InspectOptions(options, func(cl *kgo.Client) { // NewClient returns the same error
		d := &poolDialer{pool: p}
		d.dialSocket, d.usesTLS = findDialer(cl)
		d.idleTimeout, _ = cl.OptValue(kgo.ConnIdleTimeout).(time.Duration)
		wrapped = append(wrapped, kgo.DialTLSConfig(nil), kgo.Dialer(d.dialConn), kgo.WithHooks(d))
	})
	return wrapped
}

// poolDialer replaces the dialer of a client, TLS included. It is immutable.
type poolDialer struct {
	pool        *SocketPool
	dialSocket  dialFunc
	usesTLS     bool
	idleTimeout time.Duration
}

// OnNewClient makes d a kgo hook, so that findDialer can read it from a client.
func (d *poolDialer) OnNewClient(*kgo.Client) {}

// findDialer returns the function that opens the sockets of cl, and whether kgo adds TLS in it.
func findDialer(cl *kgo.Client) (dial dialFunc, usesTLS bool) {
	for _, hook := range cl.OptValue(kgo.WithHooks).([]kgo.Hook) {
		if d, ok := hook.(*poolDialer); ok {
			return d.dialSocket, d.usesTLS
		}
	}
	dial, _ = cl.OptValue(kgo.Dialer).(dialFunc)
	usesTLS, _ = cl.OptValue(kgo.DialTLS).(bool)
	return dial, usesTLS
}

// dialConn returns a connection with a new socket, on which kgo then authenticates.
func (d *poolDialer) dialConn(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := d.dialSocket(ctx, network, address)
	if err != nil {
		return nil, err
	}
	d.updateSockets(address, func(a *addressSockets) { a.connCount++ })
	return newPooledConn(d, network, address, conn), nil
}

// updateSockets calls update under the pool's lock, and closes the idle sockets of address
// that have expired or exceed its limit.
func (d *poolDialer) updateSockets(address string, update func(*addressSockets)) {
	p := d.pool
	p.mu.Lock()
	a := p.byAddress[address]
	if a == nil {
		a = new(addressSockets)
		if p.byAddress == nil {
			p.byAddress = map[string]*addressSockets{}
		}
		p.byAddress[address] = a
	}
	unused := a.removeExpired(d.idleTimeout)
	update(a)
	surplusCount := max(len(a.idle)-min(a.borrowerCount, baseIdleSocketCount+a.missCount), 0)
	unused = append(unused, a.idle[:surplusCount]...)
	a.idle = slices.Delete(a.idle, 0, surplusCount)
	if a.connCount == 0 {
		delete(p.byAddress, address)
	}
	p.mu.Unlock()
	for _, s := range unused {
		s.Close()
	}
}

func (a *addressSockets) removeExpired(idleTimeout time.Duration) (expired []*socket) {
	now, kept := time.Now(), a.idle[:0]
	for i, s := range a.idle {
		idleTime, isSurplus := now.Sub(s.idleSince), i < len(a.idle)-baseIdleSocketCount
		if !s.isUsable(false) || idleTime >= idleTimeout || isSurplus && idleTime >= surplusIdleTimeout {
			expired = append(expired, s)
		} else {
			kept = append(kept, s)
		}
	}
	clear(a.idle[len(kept):])
	a.idle = kept
	return expired
}

// takeIdle returns a socket that has had a response since openedAt, or nil: an older one
// may share the fault that made kgo open the connection. It takes the baseIdleSocketCount
// most recently used sockets in turn, so that those stay open and the others expire.
func (a *addressSockets) takeIdle(openedAt time.Time, isDedicated bool) *socket {
	for i := max(len(a.idle)-baseIdleSocketCount, 0); i < len(a.idle); i++ {
		if s := a.idle[i]; !s.idleSince.Before(openedAt) && s.isUsable(isDedicated) {
			a.idle = slices.Delete(a.idle, i, i+1)
			a.borrowerCount--
			return s
		}
	}
	a.missCount++
	return nil
}

// expireIdle makes the idle sockets expire before the next request can take one.
func (a *addressSockets) expireIdle() {
	for _, s := range a.idle {
		s.idleSince = time.Time{}
	}
}

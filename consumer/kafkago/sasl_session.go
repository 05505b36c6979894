package kafkago

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/retry"
)

const (
	// minReauthenticationInterval is a broker's limit of one second, plus a margin.
	minReauthenticationInterval = 1100 * time.Millisecond

	// reauthenticationTimeout bounds a mechanism, which may have to fetch a token.
	reauthenticationTimeout = 10 * time.Second
)

// errClosedDuringAuthentication marks what some brokers do instead of rejecting credentials.
var errClosedDuringAuthentication = errors.New("the broker closed the connection during SASL authentication")

// withAuthentication adds TLS and SASL to dial. kafka.Transport would discard the
// session lifetime, and the broker would close the connection at its end.
func (pool *connectionPool) withAuthentication(dial dialFunc, tlsConfig *tls.Config, mechanism sasl.Mechanism) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		host, portText, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		port, err := strconv.Atoi(portText)
		if err != nil {
			return nil, fmt.Errorf("port of broker address %q: %w", address, err)
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if tlsConfig != nil {
			config := tlsConfig.Clone()
			if config.ServerName == "" {
				config.ServerName = host
			}
			conn = tls.Client(conn, config)
		}
		session := &sessionConn{Conn: conn, pool: pool, mechanism: mechanism, broker: sasl.Metadata{Host: host, Port: port}}
		if err := session.startSession(ctx); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return session, nil
	}
}

// sessionConn is a connection that authenticates again before its SASL session
// expires (KIP-368). It relies on kafka-go to read each response before it writes
// the next request. The goroutine that writes owns the fields after broker.
type sessionConn struct {
	net.Conn
	pool      *connectionPool
	mechanism sasl.Mechanism
	broker    sasl.Metadata

	writingRequest  atomic.Bool // there was a Write since the last Read
	versions        *kmsg.ApiVersionsResponse
	authenticatedAt time.Time
	renewAt         time.Time // zero if the session does not expire
}

// startSession authenticates for the first time. kafka-go gives ctx a deadline, and sets
// the connection's next one itself.
func (c *sessionConn) startSession(ctx context.Context) (err error) {
	deadline, _ := ctx.Deadline()
	if err := c.SetDeadline(deadline); err != nil {
		return err
	}
	if c.versions, err = c.pool.fetchVersions(c.Conn); err != nil {
		return err
	}
	return c.authenticate(ctx)
}

func (c *sessionConn) Read(p []byte) (int, error) {
	c.writingRequest.Store(false)
	return c.Conn.Read(p)
}

func (c *sessionConn) Write(p []byte) (int, error) {
	startsRequest := !c.writingRequest.Swap(true)
	if startsRequest && !c.renewAt.IsZero() && time.Now().After(c.renewAt) {
		if err := c.reauthenticate(); err != nil {
			return 0, fmt.Errorf("renewing the SASL session: %w", err)
		}
	}
	return c.Conn.Write(p)
}

// reauthenticate works on an expired session too, if no other request came first.
func (c *sessionConn) reauthenticate() error {
	ctx, cancel := context.WithTimeout(c.pool.lifetimeCtx, reauthenticationTimeout)
	defer cancel()
	retry.Sleep(ctx, time.Until(c.authenticatedAt.Add(minReauthenticationInterval)))
	return c.authenticate(ctx)
}

func (c *sessionConn) authenticate(ctx context.Context) error {
	handshake := kmsg.NewPtrSASLHandshakeRequest()
	handshake.Mechanism = c.mechanism.Name()
	resp, err := c.pool.sendAtHighestVersion(c.Conn, c.versions, handshake)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(resp.(*kmsg.SASLHandshakeResponse).ErrorCode); err != nil {
		return err
	}
	c.authenticatedAt = time.Now()

	ctx = sasl.WithMetadata(ctx, &c.broker)
	stateMachine, message, err := c.mechanism.Start(ctx)
	for done := false; err == nil && !done; {
		var challenge []byte
		if challenge, err = c.sendAuthenticate(message); err == nil {
			done, message, err = stateMachine.Next(ctx, challenge)
		}
	}
	return err
}

// sendAuthenticate returns the broker's challenge, and sets renewAt to three
// quarters of the session lifetime that the last response of an exchange has.
func (c *sessionConn) sendAuthenticate(message []byte) ([]byte, error) {
	req := kmsg.NewPtrSASLAuthenticateRequest()
	req.SASLAuthBytes = message
	sentAt := time.Now()
	untyped, err := c.pool.sendAtHighestVersion(c.Conn, c.versions, req)
	if isClosedByPeer(err) {
		return nil, fmt.Errorf("%w: %w", errClosedDuringAuthentication, err)
	}
	if err != nil {
		return nil, err
	}
	resp := untyped.(*kmsg.SASLAuthenticateResponse)
	c.renewAt = time.Time{}
	if lifetime := time.Duration(resp.SessionLifetimeMillis) * time.Millisecond; lifetime > 0 {
		c.renewAt = sentAt.Add(lifetime / 4 * 3)
	}
	return resp.SASLAuthBytes, kerr.ErrorForCode(resp.ErrorCode)
}

// Package oauth gets and refreshes the bearer tokens of SASL OAUTHBEARER.
package oauth

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	bearer "github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/sync/semaphore"

	"github.com/hark-go/hark/internal/record"
)

// fetchTimeout is shorter than the connection check at start, so that the error names a token
// source that does not respond.
const fetchTimeout = 7 * time.Second

// Source returns a token and the time at which it expires, or zero if unknown.
type Source = func(ctx context.Context) (token string, expires time.Time, err error)

// NewMechanism returns an OAUTHBEARER mechanism that uses tokens from source. Calls of source never overlap.
func NewMechanism(source Source, extensions map[string]string) sasl.Mechanism {
	return &mechanism{source: source, extensions: extensions, fetchLock: semaphore.NewWeighted(1)}
}

// mechanism shares one token among all connections. The holder of fetchLock may replace it, and a
// session that the broker rejects clears it.
type mechanism struct {
	source     Source
	extensions map[string]string
	fetchLock  *semaphore.Weighted
	current    atomic.Pointer[token]
}

type token struct {
	value                string
	refreshAt, expiresAt time.Time
}

func (*mechanism) Name() string { return "OAUTHBEARER" }

func (m *mechanism) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	t, err := m.getToken(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: getting an OAuth token: %w", record.ErrAuthentication, err)
	}
	s, initialResponse, err := bearer.Auth{Token: t.value, Extensions: m.extensions}.AsMechanism().Authenticate(ctx, host)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", record.ErrAuthentication, err)
	}
	return session{s, func() { m.current.CompareAndSwap(t, nil) }}, initialResponse, nil
}

// getToken refreshes the token after 80% of its lifetime. kgo re-authenticates at about 95%, and so
// gets a new one. After a failed refresh, the old token is used until it expires.
func (m *mechanism) getToken(ctx context.Context) (*token, error) {
	if t := m.current.Load(); t != nil && time.Now().Before(t.refreshAt) {
		return t, nil
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	t, err := m.refreshToken(ctx)
	if old := m.current.Load(); err != nil && old != nil && time.Now().Before(old.expiresAt) {
		return old, nil
	}
	return t, err
}

func (m *mechanism) refreshToken(ctx context.Context) (*token, error) {
	if err := m.fetchLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer m.fetchLock.Release(1)
	if t := m.current.Load(); t != nil && time.Now().Before(t.refreshAt) {
		return t, nil
	}
	value, expires, err := m.source(ctx)
	if err != nil {
		return nil, err
	}
	if value == "" {
		return nil, errors.New("the token is empty")
	}
	t := &token{value: value, expiresAt: expires}
	if !expires.IsZero() {
		t.refreshAt = expires.Add(-time.Until(expires) / 5)
	}
	m.current.Store(t)
	return t, nil
}

// session calls onRejected if the broker rejects the token, which any non-empty challenge
// indicates.
type session struct {
	sasl.Session
	onRejected func()
}

func (s session) Challenge(challenge []byte) (bool, []byte, error) {
	if len(challenge) > 0 {
		s.onRejected()
	}
	return s.Session.Challenge(challenge)
}

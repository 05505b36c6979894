package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/hark-go/hark/internal/record"
)

const diagnoseTimeout = 2 * time.Second

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// diagnoseError explains a failed request. A broker closes the connection of a
// client with the wrong security protocol, as does a proxy whose broker is still
// starting, so it probes which protocol the port uses. The probes send no
// credentials.
func (t endpoint) diagnoseError(ctx context.Context, err error) error {
	classified := ClassifyError(err)
	if isPermanentConnectError(classified) && !errors.Is(err, kerr.UnsupportedSaslMechanism) && !containsText(classified, hintEnableTLS) {
		return classified
	}
	timedOut := errors.Is(err, context.DeadlineExceeded)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" && !timedOut {
		if hasErrorType[*net.DNSError](err) {
			return classified
		}
		return fmt.Errorf("%w (check the address, and that the broker is running)", classified)
	}

	ctx, cancel := context.WithTimeout(ctx, diagnoseTimeout)
	defer cancel()
	dial, usesTLS := findDialer(t.client)
	if !timedOut {
		if enabled, ok := t.probeSASLMechanisms(ctx, dial); ok && len(enabled) > 0 {
			return t.explainSASLError(enabled, err)
		}
	}
	if usesTLS {
		if _, ok := t.probeSASLMechanisms(ctx, new(net.Dialer).DialContext); ok {
			return fmt.Errorf("%w: %s", record.ErrTLS, hintDisableTLS)
		}
	} else if t.probeTLS(ctx, dial) {
		return fmt.Errorf("%w: %s", record.ErrTLS, hintEnableTLS)
	}

	switch {
	case isPermanentConnectError(classified):
		return classified
	case timedOut || errors.Is(err, context.Canceled):
		return fmt.Errorf("%w: no response (check the address, and any firewall in between)", record.ErrUnreachable)
	case hasErrorType[*kgo.ErrFirstReadEOF](err): // its text suggests causes that the probes have ruled out
		err = errors.New("the connection was closed without a response")
	}
	return fmt.Errorf("%w: %w (check that this is a Kafka broker's port, and that the broker is running)", record.ErrUnreachable, err)
}

// explainSASLError explains err from a port that requires one of the enabled
// mechanisms.
func (t endpoint) explainSASLError(enabled []string, err error) error {
	enabledNames := strings.Join(enabled, ", ")
	configured, _ := t.client.OptValue(kgo.SASL).([]sasl.Mechanism)
	switch {
	case len(configured) == 0:
		return fmt.Errorf("%w: this port expects SASL (%s): set SASL, or security.protocol to SASL_SSL or SASL_PLAINTEXT", record.ErrAuthentication, enabledNames)
	case !slices.ContainsFunc(configured, func(m sasl.Mechanism) bool { return slices.Contains(enabled, m.Name()) }):
		return fmt.Errorf("%w: the broker has not enabled %s: use %s", record.ErrAuthentication, configured[0].Name(), enabledNames)
	}
	return fmt.Errorf("%w: %s authentication did not complete: %w (check the user name, and the password or token)", record.ErrAuthentication, configured[0].Name(), err)
}

// probeSASLMechanisms returns the SASL mechanisms that the port has enabled, and
// whether a broker responds through dial.
func (t endpoint) probeSASLMechanisms(ctx context.Context, dial dialFunc) (enabled []string, hasResponded bool) {
	probe, err := NewClient(nil, kgo.SeedBrokers(t.addr), kgo.Dialer(dial), kgo.WithContext(ctx))
	if err != nil {
		return nil, false
	}
	defer probe.Close()
	handshake := kmsg.NewPtrSASLHandshakeRequest()
	handshake.Mechanism = "NONE" // the error response lists the mechanisms
	resp, err := handshake.RequestWith(ctx, probe.SeedBrokers()[0])
	if err == nil && resp.ErrorCode == kerr.UnsupportedSaslMechanism.Code {
		enabled = resp.SupportedMechanisms
	}
	return enabled, err == nil
}

// probeTLS reports whether the port responds to a TLS ClientHello with TLS.
func (t endpoint) probeTLS(ctx context.Context, dial dialFunc) bool {
	conn, err := dial(ctx, "tcp", t.addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	host, _, _ := net.SplitHostPort(t.addr)
	err = tls.Client(conn, &tls.Config{ServerName: host}).HandshakeContext(ctx)
	return err == nil || errors.Is(ClassifyError(err), record.ErrTLS) && !hasErrorType[tls.RecordHeaderError](err)
}

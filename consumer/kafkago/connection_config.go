package kafkago

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kgo"
	franz "github.com/twmb/franz-go/pkg/sasl"

	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/listener"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// connectionConfig is the configuration of a connectionPool. It is immutable.
type connectionConfig struct {
	brokers     []string
	dial        dialFunc
	dialTimeout time.Duration
	idleTimeout time.Duration
	clientID    string
	tls         *tls.Config
	sasl        sasl.Mechanism
	resolver    kafka.BrokerResolver
}

// buildConnectionConfig merges the engine's fields with the factory's Config.
func (d driver) buildConnectionConfig(cluster engine.Cluster) (connectionConfig, error) {
	var s connectionConfig
	if err := cluster.InspectOptions(func(cl *kgo.Client) { s = readFactoryConfig(cl) }); err != nil {
		return s, err
	}
	var engineConfig connectionConfig
	switch dialer, t := d.Dialer, d.Transport; {
	case dialer != nil:
		engineConfig = connectionConfig{dial: buildDialFunc(*dialer), dialTimeout: dialer.Timeout, clientID: dialer.ClientID, tls: dialer.TLS, sasl: dialer.SASLMechanism}
	case t != nil:
		engineConfig = connectionConfig{dial: t.Dial, dialTimeout: t.DialTimeout, idleTimeout: t.IdleTimeout,
			clientID: t.ClientID, tls: t.TLS, sasl: t.SASL, resolver: t.Resolver}
	}

	var validationErrors []error
	rejectIf := func(isInvalid bool, message string) {
		if isInvalid {
			validationErrors = append(validationErrors, errors.New(message))
		}
	}
	rejectIf(d.Dialer != nil && d.Transport != nil, "give the kafka-go engine a Dialer or a Transport, not both")
	rejectIf(cluster.HasCustomOptions && (d.Dialer != nil || d.Transport != nil),
		"the factory's Options are for franz-go and would be ignored: remove them, or the engine's Dialer or Transport")
	rejectIf(s.tls != nil && engineConfig.tls != nil, "TLS is set in both the factory's Config and the kafka-go engine: remove one")
	rejectIf(s.sasl != nil && (engineConfig.sasl != nil || d.SASL != nil), "SASL is set in both the factory's Config and the kafka-go engine: remove one")
	rejectIf(engineConfig.sasl != nil && d.SASL != nil, "SASL is set in both the kafka-go engine and its Dialer or Transport: remove one")
	if err := errors.Join(validationErrors...); err != nil {
		return s, fmt.Errorf("%w: %w", listener.ErrConfig, err)
	}

	if engineConfig.dial != nil {
		s.dial = engineConfig.dial
	}
	for _, m := range []sasl.Mechanism{engineConfig.sasl, d.SASL} {
		if m != nil {
			s.sasl = m
		}
	}
	s.tls, s.clientID = cmp.Or(engineConfig.tls, s.tls), cmp.Or(engineConfig.clientID, s.clientID)
	s.dialTimeout, s.idleTimeout, s.resolver = engineConfig.dialTimeout, engineConfig.idleTimeout, engineConfig.resolver
	return s, nil
}

func readFactoryConfig(cl *kgo.Client) (s connectionConfig) {
	s.brokers, _ = cl.OptValue(kgo.SeedBrokers).([]string)
	s.clientID, _ = cl.OptValue(kgo.ClientID).(string)
	s.dial, _ = cl.OptValue(kgo.Dialer).(dialFunc)
	if s.tls, _ = cl.OptValue(kgo.DialTLSConfig).(*tls.Config); s.tls != nil {
		s.dial = new(net.Dialer).DialContext // kafka-go adds the TLS
	}
	if mechanisms, _ := cl.OptValue(kgo.SASL).([]franz.Mechanism); len(mechanisms) > 0 {
		s.sasl = franzMechanism{mechanisms[0]}
	}
	return s
}

// buildDialFunc returns a function that dials as d does, without TLS or SASL.
func buildDialFunc(d kafka.Dialer) dialFunc {
	dial := d.DialFunc
	if dial == nil {
		dial = (&net.Dialer{Deadline: d.Deadline, LocalAddr: d.LocalAddr, FallbackDelay: d.FallbackDelay, KeepAlive: d.KeepAlive}).DialContext
	}
	if d.Resolver == nil {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		addresses, err := d.Resolver.LookupHost(ctx, host)
		if err != nil {
			return nil, err
		}
		if len(addresses) > 0 {
			if host, _, err = net.SplitHostPort(addresses[0]); err != nil {
				host = addresses[0]
			}
		}
		return dial(ctx, network, net.JoinHostPort(host, port))
	}
}

// franzMechanism adapts the factory's SASL mechanism to kafka-go.
type franzMechanism struct{ franz.Mechanism }

func (m franzMechanism) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	broker := sasl.MetadataFromContext(ctx)
	session, first, err := m.Authenticate(ctx, net.JoinHostPort(broker.Host, strconv.Itoa(broker.Port)))
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", listener.ErrAuthentication, err)
	}
	return franzSession{session}, first, nil
}

type franzSession struct{ franz.Session }

func (pool franzSession) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	done, response, err := pool.Challenge(challenge)
	if err != nil {
		return false, nil, fmt.Errorf("%w: %w", listener.ErrAuthentication, err)
	}
	return done, response, nil
}

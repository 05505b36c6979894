package kafkago

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	kafkaclient "github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

const connectTimeout = 9 * time.Second

// checkConnectivity waits for a broker to respond at an address that the cluster
// advertises.
func (pool *connectionPool) checkConnectivity(ctx context.Context) error {
	waitCtx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var lastErr error
	for waitCtx.Err() == nil {
		err := pool.probeBrokers(waitCtx)
		if err == nil {
			return nil
		}
		if errors.Is(err, errClosedDuringAuthentication) {
			err = kerr.SaslAuthenticationFailed
		}
		err = kafkaclient.ClassifyError(err)
		if errors.Is(err, listener.ErrTLS) || errors.Is(err, listener.ErrAuthentication) {
			return fmt.Errorf("%s: %w", pool.addr, err)
		}
		if lastErr == nil || waitCtx.Err() == nil {
			lastErr = err
		}
		pool.transport.CloseIdleConnections() // or the transport would cache the failure for seconds
		retry.Sleep(waitCtx, retryInterval)
	}
	if lastErr == nil {
		return ctx.Err()
	}
	if !errors.Is(lastErr, listener.ErrUnreachable) {
		lastErr = fmt.Errorf("%w: %w", listener.ErrUnreachable, lastErr)
	}
	if isClosedByPeer(lastErr) {
		lastErr = fmt.Errorf("%w (the broker closed the connection: check whether this port needs TLS or SASL)", lastErr)
	}
	return errors.Join(fmt.Errorf("%s: %w", strings.ReplaceAll(pool.addr.String(), ",", ", "), lastErr), ctx.Err())
}

// probeBrokers returns nil once one of the brokers that a bootstrap broker lists has
// responded.
func (pool *connectionPool) probeBrokers(ctx context.Context) error {
	cluster, err := kafkaclient.FetchMetadata(ctx, pool.router)
	if err != nil {
		return err
	}
	err = errors.New("it lists no running broker")
	for _, b := range cluster.Brokers {
		if _, err = kafkaclient.FetchMetadata(ctx, pool.router.Broker(b.NodeID)); err == nil {
			return nil
		}
	}
	return fmt.Errorf("no address that the cluster advertises responded; check the brokers' advertised.listeners: %w", err)
}

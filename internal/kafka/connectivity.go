package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

const (
	connectTimeout       = 9 * time.Second // allows for a broker that is starting
	connectRetryInterval = 200 * time.Millisecond
)

// CheckConnectivity returns nil once a seed broker has responded, and so has a broker at an
// address that the cluster advertises. Otherwise it returns within about 10 seconds,
// with an error that suggests a remedy and wraps [record.ErrUnreachable],
// [record.ErrTLS] or [record.ErrAuthentication]. If ctx is done first, the error
// also wraps ctx.Err().
func CheckConnectivity(ctx context.Context, cl *kgo.Client) error {
	return checkConnectivityWithin(ctx, cl, connectTimeout)
}

func checkConnectivityWithin(ctx context.Context, cl *kgo.Client, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	seeds, _ := cl.OptValue(kgo.SeedBrokers).([]string)
	var endpoints []endpoint
	for i, b := range cl.SeedBrokers() {
		endpoints = append(endpoints, endpoint{cl, b, seeds[min(i, len(seeds)-1)]})
	}
	seed, cluster, err := fetchFirstMetadata(ctx, deadline, endpoints)
	if err != nil {
		return err
	}

	// Ping loads the cluster's brokers into the client. It tries the seeds in order, so
	// the one that responded is moved ahead of any unresponsive one.
	if seed.addr != seeds[0] {
		others := slices.DeleteFunc(slices.Clone(seeds), func(s string) bool { return s == seed.addr })
		if err := cl.UpdateSeedBrokers(append([]string{seed.addr}, others...)...); err != nil {
			return fmt.Errorf("%w: %w", record.ErrConfig, err)
		}
	}
	if minDeadline := time.Now().Add(timeout / 4); deadline.Before(minDeadline) {
		deadline = minDeadline
	}
	if len(cl.DiscoveredBrokers()) == 0 {
		pingCtx, cancel := context.WithDeadline(ctx, deadline)
		_ = cl.Ping(pingCtx) // a failure recurs below
		cancel()
	}

	endpoints = nil
	for _, b := range cluster.Brokers {
		endpoints = append(endpoints, endpoint{cl, cl.Broker(int(b.NodeID)), net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))})
	}
	if _, _, err = fetchFirstMetadata(ctx, deadline, endpoints); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s responded, but no address that the cluster advertises did; check the brokers' advertised.listeners: %w", seed.addr, err)
	}
	return err
}

// endpoint is one broker address of one client.
type endpoint struct {
	client *kgo.Client
	broker *kgo.Broker
	addr   string
}

// fetchFirstMetadata queries all endpoints concurrently. If none responds, the error
// joins the error of each.
func fetchFirstMetadata(ctx context.Context, deadline time.Time, endpoints []endpoint) (endpoint, Metadata, error) {
	raceCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var wg sync.WaitGroup
	responses := make([]Metadata, len(endpoints))
	errs := make([]error, len(endpoints))
	for i, t := range endpoints {
		wg.Go(func() {
			if responses[i], errs[i] = t.waitForMetadata(raceCtx, deadline); errs[i] == nil {
				cancel()
			}
		})
	}
	wg.Wait()
	if i := slices.Index(errs, nil); i >= 0 {
		return endpoints[i], responses[i], nil
	}
	for i, t := range endpoints {
		errs[i] = fmt.Errorf("%s: %w", t.addr, errs[i])
	}
	return endpoint{}, Metadata{}, errors.Join(append(errs, ctx.Err())...)
}

// waitForMetadata retries until the endpoint responds, deadline passes, or two
// consecutive attempts fail with a permanent error. One is not enough: the broker
// may have started between the attempt and its diagnosis.
func (t endpoint) waitForMetadata(ctx context.Context, deadline time.Time) (Metadata, error) {
	waitCtx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var cluster Metadata
	var previousErr, lastErr error // diagnosed
	err := retry.Do(waitCtx, retry.Policy{
		Backoff:     retry.ConstantBackoff(connectRetryInterval),
		IsPermanent: func(err error) bool { return isPermanentConnectError(err) && isPermanentConnectError(previousErr) },
	}, func(waitCtx context.Context) (err error) {
		if cluster, err = t.fetchMetadata(waitCtx); err == nil {
			return nil
		}
		// A dial can time out before waitCtx reports the deadline.
		if lastErr == nil || waitCtx.Err() == nil && time.Now().Before(deadline) {
			previousErr, lastErr = lastErr, t.diagnoseError(ctx, err)
		}
		return lastErr
	})
	if err != nil {
		return Metadata{}, lastErr // its diagnosis may have outlasted waitCtx
	}
	return cluster, nil
}

var errNoBrokers = errors.New("the cluster lists no running broker")

func (t endpoint) fetchMetadata(ctx context.Context) (Metadata, error) {
	cluster, err := FetchMetadata(ctx, t.broker)
	if err == nil && len(cluster.Brokers) == 0 {
		return Metadata{}, errNoBrokers
	}
	return cluster, err
}

func isPermanentConnectError(err error) bool {
	return IsAny(err, record.ErrTLS, record.ErrAuthentication, record.ErrAuthorization)
}

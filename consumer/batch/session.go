package batch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

// startTimeout limits each step of a job's start, and a reset.
const startTimeout = 12 * time.Second

// session is a job's Kafka client and store for one run or reset.
type session struct {
	client *kgo.Client
	store  Store

	defaultStore    *kafkaStore            // nil if Config.Store is set
	throttle        kafka.ThrottleDeadline // of client; it extends the job's timeouts
	throttleMonitor *kafka.ThrottleMonitor
}

// openSession connects, and creates the default store's topic if that is needed and missing.
func openSession(ctx context.Context, config Config, cluster engine.Cluster) (_ *session, err error) {
	s := &session{store: config.Store}
	var warnOnce sync.Once
	s.throttleMonitor = kafka.NewThrottleMonitor("", func(p monitor.Problem) {
		warnOnce.Do(func() { cluster.Logger.Warn(string(p.Cause), zap.String("job", config.Name), zap.Error(p.Err)) })
	})
	s.client, err = kafka.NewClient(cluster.Logger, append(slices.Clone(cluster.Options),
		kgo.RequiredAcks(kgo.AllISRAcks()), kafka.CloseUnresponsiveConnections(), kgo.WithHooks(&s.throttle, s.throttleMonitor))...)
	if err != nil {
		return nil, err
	}
	err = kafka.CheckConnectivity(ctx, s.client)
	if err == nil && s.store == nil {
		s.defaultStore = newKafkaStore(s.client, config.StateTopic, config.Name)
		s.store = s.defaultStore
		err = s.retryWithin(ctx, startTimeout, s.defaultStore.ensureTopic)
	}
	if err != nil {
		s.releaseResources()
		return nil, err
	}
	return s, nil
}

func (s *session) releaseResources() {
	if s.defaultStore != nil {
		s.defaultStore.writer.stopWriteLoop()
	}
	s.client.Close()
	s.throttleMonitor.Close()
}

// retryWithin retries operation until it succeeds, fails permanently or timeout
// elapses. Throttle time does not count. operation must classify the errors of
// Kafka requests, since only it can distinguish them from a store's.
func (s *session) retryWithin(ctx context.Context, timeout time.Duration, operation func(context.Context) error) error {
	return retry.Do(ctx, retry.Policy{IsPermanent: isPermanent, Timeout: timeout, ThrottledUntil: s.throttle.ThrottledUntil}, operation)
}

// isPermanent reports whether a retry cannot resolve err.
func isPermanent(err error) bool {
	return isFatal(err) || kafka.IsAny(err, listener.ErrAuthorization, consumer.ErrOutOfRange)
}

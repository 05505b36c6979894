package factory_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func formatValues(prefix string, count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprint(prefix, i))
	}
	return values
}

func TestOutageDeadLettersNothing(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]listener.Option{
		"defaults": listener.Options(), "retry topics": listener.RetryTopics(time.Millisecond),
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachGroupType(t, func(t *testing.T, s *fixture) {
				var isUp atomic.Bool
				s.order = listener.Unordered
				s.sendValues(formatValues("v", 300)...)
				c, err := s.buildContainer(newTextHandler(func(*textRecord) error {
					if isUp.Load() {
						return nil
					}
					return errors.New("connection refused")
				}), option)
				if err != nil {
					t.Fatal(err)
				}
				s.runInBackground(c.Run)
				// Without the outage, attempts are exhausted after 15 probes.
				kafkatest.WaitUntil(t, "an outage", func() bool { return c.Status().Outage.ProbeCount >= 16 })
				isUp.Store(true)
				s.waitUntilSettled()
				if status := c.Status(); status.Outage.IsActive || status.Totals.DeadLetters > 0 {
					t.Errorf("status %+v", status)
				}
			})
		})
	}
}

func TestRunOfBadRecordsIsNoOutage(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		s.order = listener.Unordered
		bad := formatValues("bad", 60)
		s.sendValues(append(bad, formatValues("good", 100)...)...)
		s.startWatchedListener(newTextHandler(func(r *textRecord) error {
			if r.Value[0] == 'b' {
				return errors.New("invalid")
			}
			return nil
		}))
		s.waitUntilSettled(bad...)
	})
}

// runDuringOutage runs a listener whose handler always fails, until its retries and
// dead letters add up to eventCount.
func (s *fixture) runDuringOutage(eventCount int) listener.Totals {
	s.t.Helper()
	c, err := s.buildContainer(newTextHandler(func(*textRecord) error { return ack.Outage(errors.New("connection refused")) }))
	if err != nil {
		s.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- c.Run(ctx) }()
	kafkatest.WaitUntil(s.t, "failures", func() bool {
		totals := c.Status().Totals
		return totals.Retries+totals.DeadLetters >= int64(eventCount)
	})
	cancel()
	if err := kafkatest.ReceiveValue(s.t, "the end of Run", result); err != nil {
		s.t.Fatal(err)
	}
	return c.Status().Totals
}

func TestFinalDeliveryIsDeadLetteredWithoutTheQueueACLs(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	s := &fixture{Cluster: c.Cluster, t: t, groupType: "share", topic: c.NewTopic(1), group: c.NewGroup()}
	user, password := c.NewUser()
	c.GrantACLs(user, kmsg.ACLResourceTypeGroup, s.group, kmsg.ACLOperationAll)
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, s.topic, kmsg.ACLOperationAll)
	c.GrantACLs(user, kmsg.ACLResourceTypeCluster, "kafka-cluster", kmsg.ACLOperationDescribeConfigs) // for the delivery limit before Kafka 4.3
	s.cluster = factory.Config{Brokers: c.SecureBrokers, TLS: c.TLS, SASL: factory.SASLScram512(user, password), Logger: zap.NewNop()}
	s.sendValues("a")
	for deliveryCount := 1; deliveryCount <= 5; deliveryCount++ {
		if totals := s.runDuringOutage(1); (totals.DeadLetters == 1) != (deliveryCount == 5) || totals.Delayed > 0 {
			t.Fatalf("delivery %d: totals %+v", deliveryCount, totals)
		}
	}
	s.waitUntilSettled("a")
}

func TestRestartsDuringAnOutageDeadLetterNothing(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		values := formatValues("v", 12)
		s.order = listener.Unordered
		s.sendValues(values...)
		for range 6 { // one more than a share record has deliveries
			if totals := s.runDuringOutage(len(values)); totals.DeadLetters > 0 {
				t.Fatalf("totals %+v", totals)
			}
		}
		var handled recorder[string]
		s.startWatchedListener(newTextHandler(func(r *textRecord) error {
			handled.add(r.Value)
			return nil
		}))
		kafkatest.WaitUntil(t, "every record", func() bool { return len(handled.snapshot()) >= len(values) })
		assertSameItems(t, handled.snapshot(), values...)
	})
}

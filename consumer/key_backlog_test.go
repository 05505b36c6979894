package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

const slowKeyPrefix = "slow"

// produceSkewedKeys writes recordCount records to a new topic of one partition. Each value is
// its offset, padded to 100 bytes. One in period has one of slowKeyCount slow keys.
func produceSkewedKeys(t testing.TB, c *kafkatest.Cluster, recordCount, period, slowKeyCount int) (topic string) {
	topic = c.NewTopic(1)
	producer := c.NewClient(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(64<<10), kgo.ProducerLinger(10*time.Millisecond))
	failure := kgo.AbortingFirstErrPromise(producer)
	for i := range recordCount {
		key := strconv.Itoa(i % 997)
		if i%period == 0 { // the keys begin in different fetches
			key = slowKeyPrefix + strconv.Itoa(i*slowKeyCount/recordCount)
		}
		producer.Produce(t.Context(), &kgo.Record{Topic: topic, Key: []byte(key), Value: fmt.Appendf(nil, "%-100d", i)}, failure.Promise())
	}
	if err := errors.Join(producer.Flush(t.Context()), failure.Err()); err != nil {
		t.Fatal(err)
	}
	return topic
}

func hasSlowKey(r *listener.Raw) bool { return strings.HasPrefix(string(r.Key), slowKeyPrefix) }

// assertKeyOrder checks that records, from produceSkewedKeys, are intact and in offset order for each key.
func assertKeyOrder(t *testing.T, records []listener.Raw) {
	t.Helper()
	nextOffsets := map[string]int64{}
	for _, r := range records {
		if r.Offset < nextOffsets[string(r.Key)] || strings.TrimSpace(string(r.Value)) != strconv.FormatInt(r.Offset, 10) {
			t.Fatalf("%v is out of order, or has another record's value", &r)
		}
		nextOffsets[string(r.Key)] = r.Offset + 1
	}
}

func (m *member) waitForAccepted(recordCount int) {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, fmt.Sprint(recordCount, " accepted records"), func() bool { return m.Status().Totals.Accepted >= int64(recordCount) })
}

// retrySlowKeys fails the records of the slow keys until isRecovered is set.
func retrySlowKeys(isRecovered *atomic.Bool) handler {
	return func(_ context.Context, r *listener.Raw) error {
		if hasSlowKey(r) && !isRecovered.Load() {
			return ack.RetryAfter(errors.New("the account is locked"), 200*time.Millisecond)
		}
		return nil
	}
}

// The topics are several times the partition's share of MaxBufferedBytes.
func TestBlockedKeysDoNotHoldBackOtherKeys(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		recordCount, period, slowKeyCount int
		isHanging                         bool
	}{
		"one hanging key with 0.1%": {recordCount: 60_000, period: 1000, slowKeyCount: 1, isHanging: true},
		"one hanging key with 10%":  {recordCount: 25_000, period: 10, slowKeyCount: 1, isHanging: true},
		"six retrying keys":         {recordCount: 60_000, period: 1000, slowKeyCount: 6},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.New(t)
			f := &fixture{c, t, nil, c.NewGroup()}
			config := f.newConfig(produceSkewedKeys(t, c, testCase.recordCount, testCase.period, testCase.slowKeyCount))
			config.Order = consumer.ByKey
			var isRecovered atomic.Bool
			recovered, handle := make(chan struct{}), retrySlowKeys(&isRecovered)
			m := f.startMember(config, func(ctx context.Context, r *listener.Raw) error {
				if testCase.isHanging && hasSlowKey(r) {
					select {
					case <-recovered:
					case <-ctx.Done():
					}
				}
				return handle(ctx, r)
			}, listener.Attempts(10_000))
			m.waitForAccepted(testCase.recordCount - testCase.recordCount/testCase.period)

			isRecovered.Store(true)
			close(recovered)
			m.waitForAccepted(testCase.recordCount)
			m.stopAndWait()
			assertHandledOnce(t, testCase.recordCount, m)
			assertKeyOrder(t, m.handledRecords())
		})
	}
}

// One fetch of this topic decompresses to several times the partition's share of MaxBufferedBytes.
func TestHangingKeyDoesNotHoldBackCompressedRecords(t *testing.T) {
	t.Parallel()
	const recordCount = 12_000
	c := kafkatest.New(t)
	f := &fixture{c, t, nil, c.NewGroup()}
	config := f.newConfig(c.NewTopic(1))
	config.Order, config.MaxBufferedBytes = consumer.ByKey, 4<<20
	producer := c.NewClient(kgo.ProducerBatchCompression(kgo.Lz4Compression()), kgo.ProducerBatchMaxBytes(64<<10), kgo.ProducerLinger(10*time.Millisecond))
	records, value := make([]*kgo.Record, recordCount), make([]byte, 1000)
	for i := range records {
		records[i] = &kgo.Record{Topic: config.Topics[0], Key: []byte(strconv.Itoa(i % 997)), Value: value}
	}
	records[0].Key = []byte(slowKeyPrefix)
	if err := producer.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	recovered := make(chan struct{})
	m := f.startMember(config, func(ctx context.Context, r *listener.Raw) error {
		if hasSlowKey(r) {
			select {
			case <-recovered:
			case <-ctx.Done():
			}
		}
		return nil
	})
	m.waitForAccepted(recordCount - 1)
	close(recovered)
	m.waitForAccepted(recordCount)
	assertHandledOnce(t, recordCount, m)
}

// The commit names exactly the copied records, and the next owner copies them again.
func TestBlockedKeyIsHandledOnceAcrossOwners(t *testing.T) {
	t.Parallel()
	const recordCount, period = 50_000, 500
	for _, isTransactional := range []bool{false, true} {
		t.Run(fmt.Sprint("transactional ", isTransactional), func(t *testing.T) {
			t.Parallel()
			c := kafkatest.New(t)
			f := &fixture{c, t, nil, c.NewGroup()}
			config := f.newConfig(produceSkewedKeys(t, c, recordCount, period, 1))
			config.Order, config.Transactional = consumer.ByKey, isTransactional
			var isRecovered atomic.Bool
			first := f.startMember(config, retrySlowKeys(&isRecovered), listener.Attempts(10_000))
			first.waitForAccepted(recordCount - recordCount/period)
			first.stopAndWait()

			second := f.startMember(config, retrySlowKeys(&isRecovered), listener.Attempts(10_000))
			kafkatest.WaitUntil(t, "the blocked records", func() bool { return second.Status().InFlight == recordCount/period })
			isRecovered.Store(true)
			second.waitForAccepted(recordCount / period)
			second.stopAndWait()
			assertHandledOnce(t, recordCount, first, second)
			assertKeyOrder(t, second.handledRecords())
		})
	}
}

func TestBlockedKeyIsReportedAtEachLimit(t *testing.T) {
	t.Parallel()
	const recordCount, period = 14_000, 4
	for name, testCase := range map[string]struct {
		maxInFlight, maxBufferedBytes int
		minBlocked, maxBlocked        int
	}{
		"commit metadata":  {minBlocked: 3001, maxBlocked: 3001},
		"MaxInFlight":      {maxInFlight: 1000, minBlocked: 500, maxBlocked: 500},
		"MaxBufferedBytes": {maxBufferedBytes: 512 << 10, minBlocked: 500, maxBlocked: 2500},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.New(t)
			f := &fixture{c, t, nil, c.NewGroup()}
			config := f.newConfig(produceSkewedKeys(t, c, recordCount, period, 1))
			config.Order, config.MaxInFlight, config.MaxBufferedBytes = consumer.ByKey, testCase.maxInFlight, testCase.maxBufferedBytes
			var isRecovered atomic.Bool
			m := f.startMember(config, retrySlowKeys(&isRecovered), listener.Attempts(10_000))
			problem := m.waitForProblem(listener.KeyBacklogFull)
			if text := problem.Err.Error(); !strings.HasSuffix(text, config.Topics[0]+"/0@0") || strings.Contains(text, slowKeyPrefix) {
				t.Errorf("%q does not name the first record, or shows its key", text)
			}
			m.waitForAccepted((testCase.minBlocked - 1) * (period - 1))
			if status := m.Status(); status.InFlight > testCase.maxBlocked {
				t.Errorf("%d records are in flight, expected at most %d", status.InFlight, testCase.maxBlocked)
			}

			isRecovered.Store(true)
			m.waitForAccepted(recordCount)
			m.waitUntilHealthy()
			assertHandledOnce(t, recordCount, m)
			assertKeyOrder(t, m.handledRecords())
		})
	}
}

// BenchmarkSlowKey times the records of the other keys in one partition, from the first to the
// last. They take no time. A stuck key has 0.1% of the records and its handler does not return,
// and a hot key has 10% and takes 5 ms for each.
func BenchmarkSlowKey(b *testing.B) {
	c := kafkatest.New(b)
	for _, workload := range []struct {
		name                string
		recordCount, period int
		handlerTime         time.Duration
	}{{"stuck", 500_000, 1000, time.Hour}, {"hot", 25_000, 10, 5 * time.Millisecond}} {
		topic := produceSkewedKeys(b, c, workload.recordCount, workload.period, 1)
		otherCount := int64(workload.recordCount - workload.recordCount/workload.period)
		for _, handlerTime := range []time.Duration{0, workload.handlerTime} {
			b.Run(fmt.Sprintf("%s/%v", workload.name, handlerTime), func(b *testing.B) {
				var elapsed time.Duration
				for b.Loop() {
					elapsed += timeOtherKeys(b, c, topic, otherCount, handlerTime)
				}
				b.ReportMetric(float64(b.N)*float64(otherCount)/elapsed.Seconds(), "records/s")
			})
		}
	}
}

func timeOtherKeys(b *testing.B, c *kafkatest.Cluster, topic string, otherCount int64, handlerTime time.Duration) time.Duration {
	ctx, cancel := context.WithTimeout(b.Context(), 20*time.Second)
	defer cancel()
	var handledCount, startedAt, endedAt atomic.Int64
	handle := func(_ context.Context, r *listener.Raw) error {
		if hasSlowKey(r) {
			select {
			case <-time.After(handlerTime):
			case <-ctx.Done():
			}
			return nil
		}
		switch handledCount.Add(1) {
		case 1:
			startedAt.Store(time.Now().UnixNano())
		case otherCount:
			endedAt.Store(time.Now().UnixNano())
			cancel()
		}
		return nil
	}
	config := consumer.Config{Group: c.NewGroup(), Topics: []string{topic}, Order: consumer.ByKey}
	container, err := factory.NewConsumer(factory.Config{Brokers: c.Brokers, Logger: zap.NewNop()}).Container(config, listener.Func[[]byte](handle))
	if err == nil {
		err = container.Run(ctx)
	}
	if err != nil || endedAt.Load() == 0 {
		b.Fatalf("%d of %d records were handled, error %v", handledCount.Load(), otherCount, err)
	}
	return time.Duration(endedAt.Load() - startedAt.Load())
}

package scan_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/kafkatest"
)

// countRecords reads topic to its end, and calls onRecord, unless it is nil, with the count so far.
func countRecords(t *testing.T, cl *kgo.Client, topic string, onRecord func(int)) (recordCount int, err error) {
	t.Helper()
	ranges, err := scan.ListOffsetRanges(t.Context(), cl, topic, scan.Position{})
	if err != nil {
		t.Fatal(err)
	}
	for _, err := range scan.ReadRecords(t.Context(), cl, topic, ranges) {
		if err != nil {
			return recordCount, err
		}
		recordCount++
		if onRecord != nil {
			onRecord(recordCount)
		}
	}
	return recordCount, nil
}

func assertRecordCount(t *testing.T, cl *kgo.Client, topic string, expected int) {
	t.Helper()
	if actual, err := countRecords(t, cl, topic, nil); actual != expected || err != nil {
		t.Errorf("read %d records, expected %d: %v", actual, expected, err)
	}
}

func TestThrottledEmptyFetchesDoNotTimeOut(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const throttleTime, throttleCount = time.Minute, 3
		var network kfake.VirtualNetwork
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.Ports(9092), kfake.SeedTopics(1, "orders"), kfake.ListenFn(network.Listen))
		if err != nil {
			t.Fatal(err)
		}
		defer cluster.Close()
		cl, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.Dialer(network.DialContext))
		if err != nil {
			t.Fatal(err)
		}
		defer cl.Close()
		if err := cl.ProduceSync(t.Context(), kafkatest.NewRecords("orders", "a", "b")...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		for range throttleCount {
			cluster.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				response := request.ResponseKind().(*kmsg.FetchResponse)
				response.ThrottleMillis = int32(throttleTime.Milliseconds())
				return response, nil, true
			})
		}
		startTime := time.Now()
		assertRecordCount(t, cl, "orders", 2)
		if elapsed := time.Since(startTime); elapsed < throttleCount*throttleTime {
			t.Errorf("the scan took %v, less than its throttle times", elapsed)
		}
	})
}

type throttleHook chan struct{}

func (h throttleHook) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) {
	select {
	case h <- struct{}{}:
	default:
	}
}

func TestScanUnderFetchQuota(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewReal(t)
	topic, clientID := c.NewTopic(1), c.Name()
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, 10_000)
	for range 110 {
		_, _ = random.Read(value)
		c.Produce(&kgo.Record{Topic: topic, Value: value})
	}
	c.SetClientQuota(clientID, "consumer_byte_rate", 100_000)
	throttled := make(throttleHook, 1)
	assertRecordCount(t, c.NewClient(kgo.ClientID(clientID), kgo.WithHooks(throttled)), topic, 110)
	if len(throttled) == 0 {
		t.Error("the broker did not throttle")
	}
}

func TestZeroTopicIDIsReadAndMayChange(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(2)
	c.FillTopic(topic, 100)
	mask := c.MaskTopicIDs(topic)
	assertRecordCount(t, c.NewClient(kgo.Dialer(mask.Dial)), topic, 100)

	cl := c.NewClient(kgo.Dialer(mask.Dial))
	ranges, err := scan.ListOffsetRanges(t.Context(), cl, topic, scan.Position{})
	if err != nil {
		t.Fatal(err)
	}
	recordCount := 0
	for _, err := range scan.FollowRecords(t.Context(), cl, topic, ranges) {
		if err != nil {
			t.Fatal(err)
		}
		recordCount++
		if recordCount == 100 {
			mask.SetTopics()
			cl.ForceMetadataRefresh()
			c.FillTopic(topic, 100)
		}
		if recordCount == 200 {
			break
		}
	}
}

func TestTopicRecreatedDuringScanIsAnError(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(2)
	c.FillTopic(topic, 10)
	_, err := countRecords(t, c.NewClient(), topic, func(recordCount int) {
		if recordCount == 1 {
			c.DeleteTopic(topic)
			c.CreateTopic(topic, 2)
			c.FillTopic(topic, 10)
		}
	})
	if err == nil || !strings.Contains(err.Error(), "recreated") {
		t.Errorf("expected an error about the recreated topic, actual %v", err)
	}
}

func TestScanObeysDecompressionLimit(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(1)
	c.Produce(&kgo.Record{Topic: topic, Value: make([]byte, 900<<10)})
	_, err := countRecords(t, c.NewClient(kgo.MaxDecompressBatchBytes(512<<10), kgo.ProducerBatchMaxBytes(512<<10)), topic, nil)
	if _, isTooLarge := errors.AsType[*kgo.ErrDecompressTooLarge](err); !isTooLarge {
		t.Errorf("expected ErrDecompressTooLarge, actual %v", err)
	}
}

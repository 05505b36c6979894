//go:build unix

package factory_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// BenchmarkIdleListeners reports what 200 listeners of one factory cost while no record
// arrives. Each has a group of its own, and has handled one record. Run it on Apache
// Kafka; each group type takes about 25 seconds:
//
//	go test ./factory -run '^$' -bench IdleListeners -benchtime 1x
func BenchmarkIdleListeners(b *testing.B) {
	for _, groupType := range []string{"share", "consumer"} {
		b.Run(groupType, func(b *testing.B) { measureIdleListeners(b, groupType) })
	}
}

func measureIdleListeners(b *testing.B, groupType string) {
	const listenerCount, warmUpTime, window = 200, 11 * time.Second, 10 * time.Second
	const maxStartCount = 50 // at a time, so that no start times out on a small machine
	c := kafkatest.New(b)
	if c.Fake != nil {
		b.Skip("the CPU time and the heap would include the embedded broker's: set HARK_TEST_BROKERS")
	}
	topic, sockets, requests := c.Name(), new(kafkatest.SocketCounter), new(requestCounter)
	c.CreateTopic(topic, 1)
	c.Produce(&kgo.Record{Topic: topic})
	cluster := factory.Config{Brokers: c.Brokers, Logger: zap.NewNop(), Options: []kgo.Opt{kgo.Dialer(sockets.Dial), kgo.WithHooks(requests)}}
	shareFactory, consumerFactory := factory.NewShare(cluster), factory.NewConsumer(cluster)
	groups := make([]string, listenerCount)
	for i := range groups {
		groups[i] = c.Name()
	}
	if groupType == "share" {
		configureShareGroups(b, c, groups)
	}

	ctx, cancel := context.WithCancel(b.Context())
	var runs sync.WaitGroup
	defer runs.Wait()
	defer cancel()
	results := make(chan error, listenerCount)
	waitForRecord := func() {
		if err := <-results; err != nil {
			b.Fatal(err)
		}
	}
	for i, group := range groups {
		if i >= maxStartCount {
			waitForRecord()
		}
		var once sync.Once
		report := func(err error) { once.Do(func() { results <- err }) }
		handler := listener.Func[[]byte](func(context.Context, *listener.Raw) error {
			report(nil)
			return nil
		})
		var container *listener.Container
		var err error
		if groupType == "share" {
			container, err = shareFactory.Container(share.Config{Group: group, Topics: []string{topic}, KeepGroupSettings: true}, handler)
		} else {
			container, err = consumerFactory.Container(consumer.Config{Group: group, Topics: []string{topic}}, handler)
		}
		if err != nil {
			b.Fatal(err)
		}
		runs.Go(func() { report(container.Run(ctx)) })
	}
	for range maxStartCount {
		waitForRecord()
	}
	time.Sleep(warmUpTime)
	runtime.GC()

	for key := range requests {
		requests[key].Store(0)
	}
	dialCount, cpuTime := sockets.DialCount(), kafkatest.ReadCPUTime()
	time.Sleep(window)
	b.ReportMetric(100*(kafkatest.ReadCPUTime()-cpuTime).Seconds()/window.Seconds(), "%core")
	b.ReportMetric(float64(sockets.DialCount()-dialCount)/window.Seconds(), "dials/s")
	b.ReportMetric(float64(sockets.OpenCount()), "sockets")
	b.ReportMetric(float64(runtime.NumGoroutine()), "goroutines")
	for key := range requests {
		if count := requests[key].Load(); count > 0 {
			b.ReportMetric(float64(count)/window.Seconds(), kmsg.NameForKey(int16(key))+"/s")
		}
	}
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "heap-MiB")
	b.ReportMetric(float64(memory.StackInuse)/(1<<20), "stack-MiB")
	b.ReportMetric(0, "ns/op")
}

// configureShareGroups sets, in one request, the earliest start and Kafka's default
// heartbeat interval, which the test broker lowers.
func configureShareGroups(b *testing.B, c *kafkatest.Cluster, groups []string) {
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	for _, group := range groups {
		req.Resources = append(req.Resources, kmsg.IncrementalAlterConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
				{Name: "share.auto.offset.reset", Value: new("earliest")}, {Name: "share.heartbeat.interval.ms", Value: new("5000")},
			},
		})
	}
	if _, err := req.RequestWith(b.Context(), c.Client); err != nil {
		b.Fatal(err)
	}
	c.SetGroupConfig(c.Name(), "share.auto.offset.reset=earliest") // waits for the broker to apply the earlier changes
}

// requestCounter is a kgo hook that counts requests by API key.
type requestCounter [kmsg.MaxKey + 1]atomic.Int64

func (c *requestCounter) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if err == nil {
		c[key].Add(1)
	}
}

package share_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

type interceptedConn struct {
	net.Conn
	onRead func([]byte)
}

func (c interceptedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), 64<<10)])
	c.onRead(p[:n])
	return n, err
}

// interceptReads calls onRead with everything that members read from brokers.
func (r *fixture) interceptReads(onRead func([]byte)) {
	r.options = append(r.options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		return interceptedConn{c, onRead}, err
	}))
}

func (r *fixture) produceLarge(n, size int) {
	random := newSeededRandom(1)
	for i := range n {
		value := make([]byte, size)
		_, _ = random.Read(value)
		r.Produce(&kgo.Record{Topic: r.topic, Key: fmt.Append(nil, i), Value: value})
	}
}

func TestStopWaitsForAFinalDeliveryInFlight(t *testing.T) {
	r := newFixture(t, 1)
	const value = "zq7Kx1Wm"
	var matchCount atomic.Int32
	last := make(chan struct{})
	r.interceptReads(func(b []byte) {
		if bytes.Contains(b, []byte(value)) && matchCount.Add(1) == 5 {
			close(last)
			time.Sleep(4 * time.Second)
		}
	})
	r.produceValues(value)
	m := r.runMember(listener.Explicit[string](func(_ context.Context, _ *record, a ack.Acknowledgment) error { return a.Release() }))
	kafkatest.ReceiveValue(t, "the last delivery", last)
	m.stopAndWait()
	if r.CountRecords(r.topic+"-dlt") != 1 {
		t.Error("no dead letter")
	}
}

// Sixteen of these records in one fetch would take longer than the request timeout.
func TestSlowLinkSpendsNoDeliveries(t *testing.T) {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewReal(t), 1) // kfake ignores a fetch's byte limit
	const n = 16
	r.produceLarge(n, 900_000)
	r.interceptReads(func(b []byte) { time.Sleep(time.Duration(len(b)) * time.Microsecond) })
	m := r.runMember(new(valueCounter).newHandler())
	r.waitForZeroLag()
	if totals := m.Status().Totals; totals.Accepted != n || totals.Redelivered != 0 {
		t.Errorf("totals: %+v", totals)
	}
}

// It runs alone, since it measures the heap, and on Kafka, whose log is not in it.
func TestPendingRecordsKeepNoResponsesAlive(t *testing.T) {
	r := newFixtureOn(t, kafkatest.NewReal(t), 1)
	const n = 400
	r.produceLarge(n, 200_000)
	heap := func() int {
		runtime.GC()
		runtime.GC() // which empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	r.cfg.MaxInFlightBytes = 16 << 20
	var handled valueCounter
	r.runMember(listener.Explicit[[]byte](func(_ context.Context, r *listener.Raw, a ack.Acknowledgment) error {
		if handled.addValue(string(r.Key)); r.Offset%16 == 0 {
			return nil
		}
		return a.Accept()
	}), listener.DrainTimeout(time.Millisecond))
	handled.waitForCount(t, n)
	if grown := heap() - before; grown > 2*r.cfg.MaxInFlightBytes {
		t.Errorf("the heap grew by %d MiB", grown>>20)
	}
}

// A prefetch sized for a low-latency broker would stay at a few records a round trip.
func TestPrefetchGrowsWithHighLatency(t *testing.T) {
	r := newFixture(t, 6)
	network := r.injectNetwork()
	m := r.runMember(new(valueCounter).newHandler())
	m.waitForEvent(listener.Assigned)
	network.Delay(125 * time.Millisecond)
	r.FillTopic(r.topic, 10_000)
	r.waitForZeroLag()
}

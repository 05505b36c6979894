package factory_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// transactionFixture is a Transactional group with an input and an output topic.
type transactionFixture struct {
	*kafkatest.Cluster
	t             testing.TB
	cluster       factory.Config
	config        consumer.Config
	input, output string
	sender        *listener.Sender[string] // of output
}

func newTransactionFixture(t testing.TB, c *kafkatest.Cluster, partitionCount int, outputConfigs ...string) *transactionFixture {
	f := &transactionFixture{
		Cluster: c, t: t, cluster: factory.Config{Brokers: c.Brokers, Logger: zap.NewNop()},
		input: c.NewTopic(partitionCount), output: c.NewTopic(2, outputConfigs...),
	}
	f.config = consumer.Config{Group: c.NewGroup(), Topics: []string{f.input}, Transactional: true}
	f.sender = f.newSender(f.cluster, f.output)
	return f
}

func (f *transactionFixture) newSender(cluster factory.Config, topic string) *listener.Sender[string] {
	sender, err := factory.NewSender(cluster, listener.Output[string]{Topic: topic})
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(sender.Close)
	return sender
}

// startListener runs a member until stop is called or the test ends.
func (f *transactionFixture) startListener(h listener.Handler, opts ...listener.Option) (c *listener.Container, stop func()) {
	f.t.Helper()
	c, err := factory.NewConsumer(f.cluster).Container(f.config, h, listener.Backoff(time.Millisecond, 20*time.Millisecond), listener.Options(opts...))
	if err != nil {
		f.t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- c.Run(context.Background()) }()
	stop = sync.OnceFunc(func() {
		c.Stop()
		if err := <-result; err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(stop)
	return c, stop
}

// produceNumbers writes and returns the values in [from, to), with ten keys in each partition.
func (f *transactionFixture) produceNumbers(from, to int) (values []string) {
	partitionCount := len(f.EndOffsets(f.input))
	var records []*kgo.Record
	for i := from; i < to; i++ {
		values = append(values, strconv.Itoa(i))
		records = append(records, &kgo.Record{
			Topic: f.input, Partition: int32(i % partitionCount), Key: fmt.Appendf(nil, "k%d", i%(10*partitionCount)), Value: []byte(strconv.Itoa(i)),
		})
	}
	f.Produce(records...)
	return values
}

func newCopyHandler(output string) listener.Handler {
	return listener.Reply[string, string]{
		To: listener.Output[string]{Topic: output}, Handle: func(_ context.Context, r *textRecord) (string, error) { return r.Value, nil },
	}
}

// assertCommitted waits until the input is committed and topic has no open transaction, and
// checks that topic has exactly the expected values.
func (f *transactionFixture) assertCommitted(topic string, expected ...string) []*kgo.Record {
	f.t.Helper()
	f.WaitCommitted(f.config.Group, f.input)
	f.Read(topic, len(expected))
	kafkatest.WaitUntil(f.t, "the transactions have ended", func() bool { return !f.hasOpenTransaction(topic) })
	records := f.Read(topic, len(expected))
	counts := map[string]int{}
	for _, value := range expected {
		counts[value]--
	}
	for _, value := range kafkatest.Values(records) {
		counts[value]++
	}
	for value, surplus := range counts {
		if surplus != 0 {
			f.t.Fatalf("%d records, expected %d: the surplus of %.40q is %d", len(records), len(expected), value, surplus)
		}
	}
	return records
}

func (f *transactionFixture) hasOpenTransaction(topic string) bool {
	stable, err := f.Admin.ListCommittedOffsets(f.t.Context(), topic)
	if err != nil {
		f.t.Fatal(err)
	}
	for partition, end := range f.EndOffsets(topic) {
		if stable[topic][partition].Offset < end {
			return true
		}
	}
	return false
}

// assertKeyOrder checks that the numeric values of each key ascend.
func assertKeyOrder(t *testing.T, records []*kgo.Record) {
	t.Helper()
	previous := map[string]int{}
	for _, r := range records {
		number, _ := strconv.Atoi(string(r.Value))
		if number < previous[string(r.Key)] {
			t.Fatalf("key %s has %d after %d", r.Key, number, previous[string(r.Key)])
		}
		previous[string(r.Key)] = number
	}
}

func removeValues(values []string, removed ...string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return slices.Contains(removed, value) })
}

// requestFault is what a connection from newFaultDialer does with one request.
type requestFault uint8

const (
	noFault requestFault = iota
	dropRequest
	dropResponse
)

// newFaultDialer returns a dialer whose connections call selectFault before they send each request.
func newFaultDialer(selectFault func(kmsg.Key) requestFault) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return faultConn{conn, selectFault}, nil
	})
}

type faultConn struct {
	net.Conn
	selectFault func(kmsg.Key) requestFault
}

// Write takes one whole request, as kgo passes it.
func (c faultConn) Write(request []byte) (int, error) {
	fault := c.selectFault(kmsg.Key(binary.BigEndian.Uint16(request[4:])))
	if fault == noFault {
		return c.Conn.Write(request)
	}
	if fault == dropResponse {
		_, _ = c.Conn.Write(request)
		// kgo may buffer the response while it reads that of an earlier request, so the wait is bounded.
		defer time.AfterFunc(2*time.Second, func() { _ = c.Close() }).Stop()
		_, _ = c.Read(make([]byte, 1)) // the broker has handled it
	}
	_ = c.Close()
	return 0, io.ErrClosedPipe
}

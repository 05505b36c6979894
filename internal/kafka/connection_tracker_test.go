package kafka

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafkatest"
)

// lossyConn is a connection that discards writes while dropsWrites is set.
type lossyConn struct {
	net.Conn
	dropsWrites, closed atomic.Bool
}

func (c *lossyConn) Write(b []byte) (int, error) {
	if c.dropsWrites.Load() && !c.closed.Load() {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func (c *lossyConn) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}

func TestOneTimeoutClosesAllUnresponsiveConnections(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3))
	assertNoError(t, err)
	t.Cleanup(cluster.Close)
	timeoutOption := kgo.RequestTimeoutOverhead(minUnresponsiveTime + time.Second)
	var newest atomic.Pointer[lossyConn]
	cl := newClient(t, kgo.SeedBrokers(cluster.ListenAddrs()...), CloseUnresponsiveConnections(), timeoutOption, kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		c := &lossyConn{Conn: conn}
		newest.Store(c)
		return c, nil
	}))
	assertNoError(t, cl.Ping(t.Context()))
	sendRequest := func(broker int, req kmsg.Request) error {
		_, err := cl.Broker(broker).Request(t.Context(), req)
		return err
	}
	openConnection := func(broker int, req kmsg.Request) *lossyConn {
		assertNoError(t, sendRequest(broker, req))
		return newest.Load()
	}
	versions := func() kmsg.Request { return kmsg.NewPtrApiVersionsRequest() }
	unresponsiveConn, sameBrokerConn := openConnection(0, versions()), openConnection(0, kmsg.NewPtrJoinGroupRequest())
	idle, busy := openConnection(1, versions()), openConnection(2, versions())

	unresponsiveConn.dropsWrites.Store(true)
	var pendingRequest sync.WaitGroup
	var hasTimedOut atomic.Bool
	pendingRequest.Go(func() {
		defer hasTimedOut.Store(true)
		if sendRequest(0, versions()) == nil {
			t.Error("a request on a lossy connection got a response")
		}
	})
	kafkatest.WaitUntil(t, "the timeout", func() bool { return sendRequest(2, versions()) == nil && hasTimedOut.Load() })
	pendingRequest.Wait()
	kafkatest.WaitUntil(t, "the unresponsive connections to close", func() bool { return sameBrokerConn.closed.Load() && idle.closed.Load() })
	if busy.closed.Load() {
		t.Error("the connection to a responsive broker was closed")
	}
	kafkatest.WaitUntil(t, "a new connection", func() bool { return sendRequest(1, versions()) == nil })
}

package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafkatest"
)

// poolFixture builds clients of one pool, whose requests all go to one address.
type poolFixture struct {
	t       *testing.T
	sockets kafkatest.SocketCounter
	options []kgo.Opt
}

// newPoolFixture counts sockets unless options has a dialer.
func newPoolFixture(t *testing.T, address string, options ...kgo.Opt) *poolFixture {
	f := &poolFixture{t: t}
	f.options = new(kafka.SocketPool).WrapOptions(append([]kgo.Opt{kgo.SeedBrokers(address), kgo.Dialer(f.sockets.Dial)}, options...))
	return f
}

// pooledClient sends requests over one connection, and does not retry them.
type pooledClient struct {
	*kgo.Broker
	closeClient func()
}

// connectClient returns a client that has had one response, and so holds no socket.
func (f *poolFixture) connectClient(options ...kgo.Opt) pooledClient {
	f.t.Helper()
	cl, err := kafka.NewClient(nil, slices.Concat(f.options, options)...)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(cl.Close)
	client := pooledClient{cl.SeedBrokers()[0], cl.Close}
	f.requireResponse(client)
	return client
}

func (f *poolFixture) requireResponse(client pooledClient) {
	f.t.Helper()
	if _, err := kafka.FetchMetadata(f.t.Context(), client); err != nil {
		f.t.Fatal(err)
	}
}

func TestPooledClientsShareSocketsAndCloseThemWithTheLast(t *testing.T) {
	t.Parallel()
	f := newPoolFixture(t, kafkatest.New(t).Brokers[0])
	clients := make([]pooledClient, 20)
	for i := range clients {
		clients[i] = f.connectClient()
	}
	for _, client := range clients {
		f.requireResponse(client)
	}
	if f.sockets.OpenCount() > 4 || f.sockets.DialCount() != len(clients) {
		t.Errorf("%d clients have %d sockets after %d dials", len(clients), f.sockets.OpenCount(), f.sockets.DialCount())
	}
	for _, client := range clients {
		f.requireResponse(client)
		client.closeClient()
	}
	if f.sockets.OpenCount() != 0 || f.sockets.DialCount() != len(clients) {
		t.Errorf("%d sockets are open after the last client closed, and there were %d dials", f.sockets.OpenCount(), f.sockets.DialCount())
	}
}

func TestConcurrentPooledRequestsGetTheirOwnResponses(t *testing.T) {
	t.Parallel()
	f := newPoolFixture(t, kafkatest.New(t).Brokers[0])
	var senders sync.WaitGroup
	for i := range 12 {
		client := f.connectClient()
		senders.Go(func() {
			for j := range 30 {
				topic := fmt.Sprintf("absent-%d-%d", i, j)
				if metadata, err := kafka.FetchMetadata(t.Context(), client, topic); err != nil || *metadata.Topics[0].Topic != topic {
					t.Errorf("the response for %q is %+v, %v", topic, metadata.Topics, err)
				}
			}
		})
	}
	senders.Wait()
}

func TestBlockedRequestsDelayNoOtherPooledClient(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewFake(t)
	f := newPoolFixture(t, c.Brokers[0])
	clients := make([]pooledClient, 8) // more than the idle sockets
	for i := range clients {
		clients[i] = f.connectClient()
	}
	other, arrivals := f.connectClient(), make(chan struct{}, len(clients))
	c.Fake.ControlKey(kmsg.ListGroups.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.KeepControl()
		arrivals <- struct{}{}
		return nil, nil, true // no response
	})
	results := make(chan error)
	for _, client := range clients {
		go func() {
			_, err := kmsg.NewPtrListGroupsRequest().RequestWith(t.Context(), client)
			results <- err
		}()
		kafkatest.ReceiveValue(t, "a blocked request", arrivals)
	}
	for _, client := range clients {
		f.requireResponse(other)
		client.closeClient()
		if err := kafkatest.ReceiveValue(t, "the end of a blocked request", results); !errors.Is(err, kgo.ErrClientClosed) {
			t.Errorf("a blocked request ended with %v before its client closed", err)
		}
	}
	f.requireResponse(other)
}

func TestThrottledSocketStaysWithItsClient(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewFake(t)
	f := newPoolFixture(t, c.Brokers[0])
	throttled, other := f.connectClient(), f.connectClient()
	c.Fake.ControlKey(kmsg.ListGroups.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
		resp.ThrottleMillis = 60_000
		return resp, nil, true
	})
	if _, err := kmsg.NewPtrListGroupsRequest().RequestWith(t.Context(), throttled); err != nil {
		t.Fatal(err)
	}
	f.requireResponse(other)
	if f.sockets.OpenCount() != 2 {
		t.Errorf("%d sockets are open, expected the throttled one and another", f.sockets.OpenCount())
	}
}

func TestPooledRequestsKeepTheQuotaOfTheirClientID(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewReal(t)
	limitedID := c.Name()
	c.SetClientQuota(limitedID, "request_percentage", 0.0001)
	f := newPoolFixture(t, c.Brokers[0])
	limited, other := f.connectClient(kgo.ClientID(limitedID)), f.connectClient()
	isThrottled := func(client pooledClient) bool {
		resp, err := kmsg.NewPtrFindCoordinatorRequest().RequestWith(t.Context(), client)
		if err != nil {
			t.Fatal(err)
		}
		return resp.ThrottleMillis > 0
	}
	kafkatest.WaitUntil(t, "a throttle time", func() bool {
		wasThrottled := isThrottled(limited)
		if isThrottled(other) {
			t.Fatal("a client with no quota was throttled")
		}
		return wasThrottled
	})
}

func TestResetOfIdleSocketsFailsAtMostOneRequest(t *testing.T) {
	t.Parallel()
	network := kafkatest.NewNetwork(t)
	f := newPoolFixture(t, kafkatest.New(t).Brokers[0], kgo.Dialer(network.Dial))
	clients := []pooledClient{f.connectClient(), f.connectClient(), f.connectClient(), f.connectClient()}
	network.CloseConnections()
	failureCount := 0
	for _, client := range clients {
		if _, err := kafka.FetchMetadata(t.Context(), client); err != nil {
			failureCount++
		}
	}
	if failureCount > 1 {
		t.Errorf("%d requests failed", failureCount)
	}
}

// The broker closes a socket that carries a request after the end of its SASL session.
func TestPooledClientsOutlastTheirSASLSessions(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	lifetime, mechanism := c.SessionLifetime(), scram.Auth{User: c.User, Pass: c.Password}.AsSha256Mechanism()
	f := newPoolFixture(t, c.SecureBrokers[0], kgo.SASL(mechanism), kgo.Dialer(nil), kgo.DialTLSConfig(c.TLS))
	var clients []pooledClient
	for end := time.Now().Add(2 * lifetime); time.Now().Before(end); time.Sleep(lifetime / 20) {
		if len(clients) < 6 { // so that their sessions end at different times
			clients = append(clients, f.connectClient())
		}
		for _, client := range clients {
			f.requireResponse(client)
		}
	}
}

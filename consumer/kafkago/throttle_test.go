package kafkago_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
)

func TestRequestWaitsForThrottleTimeOfItsAPIKey(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewFake(t)
	var requestCount atomic.Int32
	c.Fake.ControlKey(kmsg.ListGroups.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.KeepControl()
		requestCount.Add(1)
		resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
		resp.ThrottleMillis = int32(time.Hour.Milliseconds())
		return resp, nil, true
	})
	conn, err := kafkago.Engine{}.InternalDriver().Connect(t.Context(), engine.Cluster{Options: []kgo.Opt{kgo.SeedBrokers(c.Brokers...)}}, engine.Group{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())

	for broker := range int32(2) {
		if _, err := conn.Request(t.Context(), broker, kmsg.NewPtrListGroupsRequest()); err != nil {
			t.Fatalf("first request to broker %d: %v", broker, err)
		}
	}
	if _, err := conn.Request(t.Context(), 0, kmsg.NewPtrMetadataRequest()); err != nil {
		t.Fatalf("request with another API key: %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := conn.Request(ctx, 0, kmsg.NewPtrListGroupsRequest()); !errors.Is(err, context.DeadlineExceeded) || requestCount.Load() != 2 {
		t.Errorf("%d requests arrived and the last returned %v, expected 2 and a timeout", requestCount.Load(), err)
	}
}

package share_test

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

var releaseAll = listener.Explicit[string](func(_ context.Context, _ *record, a ack.Acknowledgment) error { return a.Release() })

func (m *member) assertDeadLetteredOn(expectedDelivery int16) {
	m.t.Helper()
	if actual := m.waitForEvent(listener.DeadLettered).Record.DeliveryCount; actual != expectedDelivery {
		m.t.Errorf("dead-lettered on delivery %d, expected %d", actual, expectedDelivery)
	}
}

func TestOverstatedDeliveryLimitIsCorrected(t *testing.T) {
	r := newFixture(t, 1)
	r.cfg.DeliveryLimit = 8
	r.produceValues("again")
	r.runMember(releaseAll).assertDeadLetteredOn(5)
}

func TestDeliveryLimitLoweredWhileARecordIsHeld(t *testing.T) {
	r := newFixture(t, 1)
	r.RequireVersion("4.3")
	r.produceValues("again")
	handler, records := newPendingHandler()
	m := r.runMember(handler)
	assertNoError(t, kafkatest.ReceiveValue(t, "delivery 1", records).Release())
	held := kafkatest.ReceiveValue(t, "delivery 2", records)
	r.SetDeliveryLimit(r.cfg.Group, 2)
	assertNoError(t, held.Release())
	// The broker would archive it, so it continues in the delay queue.
	assertNoError(t, kafkatest.ReceiveValue(t, "the delivery from the queue", records).Reject())
	m.waitForEvent(listener.DeadLettered)
	r.waitForZeroLag()
}

// A stored value exceeds the bounds only after a broker has restarted with lower
// ones, so the responses to DescribeConfigs are simulated.
func TestStoredDeliveryLimitIsClampedToTheBrokersBound(t *testing.T) {
	for name, isBoundReadable := range map[string]bool{"bound readable": true, "bound denied": false} {
		t.Run(name, func(t *testing.T) {
			r := newFakeFixture(t, 1)
			r.SetGroupConfig(r.cfg.Group, "share.auto.offset.reset=earliest")
			r.cfg.KeepGroupSettings = true
			r.Fake.ControlKey(kmsg.DescribeConfigs.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				r.Fake.KeepControl()
				requested := request.(*kmsg.DescribeConfigsRequest).Resources[0]
				resource := kmsg.DescribeConfigsResponseResource{ResourceType: requested.ResourceType, ResourceName: requested.ResourceName}
				switch {
				case requested.ResourceType == kmsg.ConfigResourceTypeGroupConfig:
					resource.Configs = []kmsg.DescribeConfigsResponseResourceConfig{
						{Name: "share.delivery.count.limit", Value: new("20"), Source: kmsg.ConfigSourceGroupConfig},
					}
				case requested.ResourceType != kmsg.ConfigResourceTypeBroker:
					return nil, nil, false
				case isBoundReadable:
					resource.Configs = []kmsg.DescribeConfigsResponseResourceConfig{{Name: "group.share.max.delivery.count.limit", Value: new("5")}}
				default:
					resource.ErrorCode = kerr.ClusterAuthorizationFailed.Code
				}
				resp := request.ResponseKind().(*kmsg.DescribeConfigsResponse)
				resp.Resources = append(resp.Resources, resource)
				return resp, nil, true
			})
			r.produceValues("again")
			r.runMember(releaseAll).assertDeadLetteredOn(5)
		})
	}
}

func TestDeliveryLimitWithinTheBrokersBoundIsUsed(t *testing.T) {
	r := newFixture(t, 1)
	r.SetDeliveryLimit(r.cfg.Group, 8)
	r.produceValues("again")
	r.runMember(releaseAll).assertDeadLetteredOn(8)
}

package share_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

func assertError(t *testing.T, err, kind error, fragments ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("error %v, expected %v", err, kind)
	}
	for _, word := range fragments {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error lacks %q: %v", word, err)
		}
	}
}

func (r *fixture) waitForStartError() error {
	r.t.Helper()
	result := make(chan error, 1)
	m := r.runMember(new(valueCounter).newHandler())
	go func() { result <- m.waitForExit() }()
	return kafkatest.ReceiveValue(r.t, "the start to fail", result)
}

func TestInvalidConfigListsEveryValidationError(t *testing.T) {
	_, err := factory.NewShare(factory.Config{}).Container(
		share.Config{Topics: []string{"a b"}, DeliveryLimit: 1, MaxInFlight: -1},
		listener.Func[string](nil), listener.Concurrency(0), listener.Attempts(0))
	assertError(t, err, listener.ErrConfig, "Brokers", "Group is empty", `"a b"`, "DeliveryLimit", "MaxInFlight", "handler is nil", "concurrency", "Attempts")
}

func TestGroupIDOfAConsumerGroupIsRejected(t *testing.T) {
	r := newFixture(t, 1)
	r.produceValues("a")
	classic := r.NewClient(kgo.ConsumerGroup(r.cfg.Group), kgo.ConsumeTopics(r.topic))
	assertNoError(t, classic.PollFetches(t.Context()).Err())
	assertError(t, r.waitForStartError(), listener.ErrGroupKind, r.cfg.Group)
}

func TestBrokerWithoutShareGroupsIsRejected(t *testing.T) {
	early := kversion.V4_0_0()
	early.SetMaxKeyVersion(kmsg.ShareFetch.Int16(), 0)
	for name, versions := range map[string]*kversion.Versions{"3.9": kversion.V3_9_0(), "4.0 early access": early} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, err := kfake.NewCluster(kfake.MaxVersions(versions))
			assertNoError(t, err)
			defer broker.Close()
			_, err = factory.NewShare(factory.Config{Brokers: broker.ListenAddrs(), Logger: zap.NewNop()}).
				Consumer(t.Context(), share.Config{Group: "g", Topics: []string{"t"}})
			assertError(t, err, listener.ErrUnsupported, "4.1")
		})
	}
	t.Run("feature off", func(t *testing.T) {
		r := newFakeFixture(t, 1)
		r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareGroupHeartbeat}, Err: kerr.UnsupportedVersion, Count: -1})
		assertError(t, r.waitForStartError(), listener.ErrUnsupported, "share.version")
	})
}

func TestOperatorsSettingIsKept(t *testing.T) {
	r := newFixture(t, 1)
	r.SetGroupConfig(r.cfg.Group, "share.isolation.level=read_uncommitted")
	r.BeginTransaction(kafkatest.NewRecords(r.topic, "aborted")...).Abort()
	var handled valueCounter
	r.runMember(handled.newHandler())
	handled.waitForCount(t, 1) // which also requires share.auto.offset.reset=earliest, which Hark sets
}

func TestExistingGroupIsNotChanged(t *testing.T) {
	r := newFixture(t, 1)
	r.cfg.KeepGroupSettings = true
	first := r.runMember(new(valueCounter).newHandler())
	first.waitForEvent(listener.Assigned)
	r.cfg.KeepGroupSettings = false
	r.runMember(new(valueCounter).newHandler()).waitForEvent(listener.Started)

	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: r.cfg.Group}}
	resp, err := req.RequestWith(t.Context(), r.Client)
	assertNoError(t, err)
	assertNoError(t, kerr.ErrorForCode(resp.Resources[0].ErrorCode))
	for _, c := range resp.Resources[0].Configs {
		if c.Source == kmsg.ConfigSourceGroupConfig {
			t.Errorf("%s was set", c.Name)
		}
	}
}

func TestUnknownGroupSettingIsRejected(t *testing.T) {
	r := newFixture(t, 1)
	r.cfg.GroupSettings = map[string]string{"share.auto.ofset.reset": "latest"}
	assertError(t, r.waitForStartError(), listener.ErrConfig, "GroupSettings")
}

func TestAuthorizationErrorNamesTheGrantsAndAlternatives(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	r := newFixtureOn(t, c.Cluster, 1)
	user, password := c.NewUser()
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, r.topic, kmsg.ACLOperationRead)
	c.GrantACLs(user, kmsg.ACLResourceTypeGroup, r.cfg.Group, kmsg.ACLOperationRead)
	f := factory.NewShare(factory.Config{Brokers: c.SecureBrokers, TLS: c.TLS, SASL: factory.SASLScram512(user, password), Logger: zap.NewNop()})

	_, err := f.Consumer(t.Context(), r.cfg)
	assertError(t, err, listener.ErrAuthorization, "AlterConfigs", "KeepGroupSettings")

	r.SetGroupConfig(r.cfg.Group, "share.auto.offset.reset=earliest")
	r.cfg.KeepGroupSettings = true
	r.produceValues("a")
	member, err := f.Consumer(t.Context(), r.cfg)
	assertNoError(t, err)
	defer member.Close(context.Background())
	_, err = member.Poll(t.Context(), 1)
	assertNoError(t, err)

	// The group exists now, so only the delivery limit prevents the start.
	r.cfg.KeepGroupSettings = false
	_, err = f.Consumer(t.Context(), r.cfg)
	assertError(t, err, listener.ErrAuthorization, "DescribeConfigs", "DeliveryLimit")
}

func TestStartCancelledDuringTheJoinLeavesTheGroup(t *testing.T) {
	r := newFakeFixture(t, 1, kfake.NumBrokers(1))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.Fake.ControlKey(kmsg.ShareGroupHeartbeat.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.Fake.DropControl()
		cancel()
		r.Fake.SleepControl(func() { time.Sleep(100 * time.Millisecond) })
		return nil, nil, false
	})
	if consumer, err := r.newFactory(zap.NewNop()).Consumer(ctx, r.cfg); err == nil {
		assertNoError(t, consumer.Close(t.Context()))
	}
	time.Sleep(200 * time.Millisecond) // until an abandoned heartbeat would have been applied
	req := kmsg.NewPtrShareGroupDescribeRequest()
	req.GroupIDs = []string{r.cfg.Group}
	resp, err := req.RequestWith(t.Context(), r.Client)
	assertNoError(t, err)
	if members := resp.Groups[0].Members; len(members) > 0 {
		t.Errorf("members after the stop: %+v", members)
	}
}

package factory_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/protobuf"
	"github.com/hark-go/hark/listener/codec/registry"
	"github.com/hark-go/hark/listener/listenertest"
)

type item struct {
	Name string `json:"name" avro:"name"`
}

func newSender[T any](s *fixture, to listener.Output[T]) *listener.Sender[T] {
	s.t.Helper()
	to.Topic = s.topic
	sender, err := factory.NewSender(s.cluster, to)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(sender.Close)
	return sender
}

// assertRoundTrip sends a value that is also its own key, a tombstone, and malformed data.
func assertRoundTrip[T any](s *fixture, v T, encode listener.Encoder[T], decode listener.Decoder[T], name func(T) string) {
	t := s.t
	sender := newSender(s, listener.Output[T]{Encoder: encode, Key: listener.KeyOf(func(v T) T { return v }, encode)})
	if err := sender.Send(t.Context(), v); err != nil {
		t.Fatal(err)
	}
	if err := sender.Delete(t.Context(), s.Read(s.topic, 1)[0].Key); err != nil {
		t.Fatal(err)
	}
	s.sendValues("\xff")
	var seen recorder[string]
	s.startWatchedListener(listener.Func[T](func(ctx context.Context, r *listener.Record[T]) error {
		key, err := listener.Key(ctx, r, decode)
		seen.add(fmt.Sprintf("%s=%s %t", name(key), name(r.Value), r.Tombstone))
		return err
	}), listener.Decode(decode))
	if actual := findHeader(s.waitUntilSettled("\xff")[0], "kafka_dlt-exception-fqcn"); actual != "hark.DecodeError" {
		t.Errorf("the dead letter's type is %q", actual)
	}
	assertSameItems(t, seen.snapshot(), "pen=pen false", "pen= true")
}

const itemSchema = `{"type":"record","name":"Item","fields":[{"name":"name","type":"string"}]}`

func startSchemaRegistry(t *testing.T) (*srfake.Registry, *registry.Client) {
	server := srfake.New()
	t.Cleanup(server.Close)
	c, err := registry.New(sr.URLs(server.URL()))
	if err != nil {
		t.Fatal(err)
	}
	return server, c
}

func TestEachCodecRoundTripsValuesKeysAndTombstones(t *testing.T) {
	t.Parallel()
	type message = *wrapperspb.StringValue
	itemName := func(i item) string { return i.Name }
	schema := func(text string) registry.Writer { return registry.Writer{Schema: text, Register: true} }
	for name, test := range map[string]func(*fixture, *registry.Client){
		"json": func(s *fixture, _ *registry.Client) {
			assertRoundTrip(s, item{"pen"}, nil, listener.JSON[item], itemName)
		},
		"protobuf": func(s *fixture, _ *registry.Client) {
			assertRoundTrip(s, wrapperspb.String("pen"), protobuf.Encode[message], protobuf.Decode[message], message.GetValue)
		},
		"registry avro": func(s *fixture, c *registry.Client) {
			assertRoundTrip(s, item{"pen"}, registry.EncodeAvro[item](c, schema(itemSchema)), registry.Avro[item](c), itemName)
		},
		"registry json": func(s *fixture, c *registry.Client) {
			assertRoundTrip(s, item{"pen"}, registry.EncodeJSON[item](c, schema("{}")), registry.JSON[item](c), itemName)
		},
		"registry protobuf": func(s *fixture, c *registry.Client) {
			w := schema(`syntax = "proto3"; message Other {} message StringValue { string value = 1; }`)
			assertRoundTrip(s, wrapperspb.String("pen"), registry.EncodeProtobuf[message](c, w), registry.Protobuf[message](c), message.GetValue)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachGroupType(t, func(t *testing.T, s *fixture) {
				_, c := startSchemaRegistry(t)
				test(s, c)
			})
		})
	}
}

func TestRecordsAreRetriedDuringRegistryOutage(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		server, c := startSchemaRegistry(t)
		server.SeedSchema("items", 1, 1, sr.Schema{Schema: itemSchema})
		var requests atomic.Int32
		server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			down := requests.Add(1) <= 2
			if down {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return down
		})
		sent := s.sendValues("\x00\x00\x00\x00\x01\x06pen")
		l := s.startWatchedListener(listener.Batch[item](func(context.Context, []*listener.Record[item]) error { return nil }),
			listener.Decode(registry.Avro[item](c)), listener.Attempts(1))
		if r := l.WaitAccept(sent[0]); r.Retries < 2 || !ack.IsOutage(r.Err) {
			t.Errorf("unexpected result: %v", r)
		}
		s.waitUntilSettled()
	})
}

func TestRouterMixesHandlerFormsAndDropsNothing(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var seen recorder[string]
		pending, replies := make(chan ack.Acknowledgment, 1), s.NewTopic(1)
		typed := func(value, id string) *kgo.Record { return newRecord(value, listener.TypeHeader, id) }
		sent := s.sendRecords(typed(`{"name":"pen"}`, "item"), typed("ping", "ask"), typed("unknown type", "other"), newRecord("no type"),
			newRecord("v1", listener.TypeHeader, "note", "version", "1"), typed("v?", "note"), typed("later", "task"))
		l := s.startWatchedListener(listener.Router{Routes: map[string]listener.Handler{
			"item": listener.Func[item](func(_ context.Context, r *listener.Record[item]) error { seen.add(r.Value.Name); return nil }),
			"task": listener.Explicit[string](func(_ context.Context, _ *textRecord, a ack.Acknowledgment) error { pending <- a; return nil }),
			"ask":  listener.Reply[string, string]{Handle: replyInUpperCase, To: listener.Output[string]{Topic: replies}},
			"note": listener.Router{
				Header:   "version",
				Routes:   map[string]listener.Handler{"1": newTextHandler(func(r *textRecord) error { seen.add("route " + r.Value); return nil })},
				Fallback: newTextHandler(func(r *textRecord) error { seen.add("fallback " + r.Value); return nil }),
			},
		}})
		for _, unroutable := range sent[2:4] {
			if r := l.WaitDeadLetter(unroutable); !errors.Is(r.Err, listener.ErrNoRoute) || r.Retries != 0 {
				t.Errorf("unexpected result: %v", r)
			}
		}
		if err := kafkatest.ReceiveValue(t, "the task", pending).Reject(); err != nil {
			t.Errorf("the record of an Explicit route did not stay pending: %v", err)
		}
		s.waitUntilSettled("unknown type", "no type", "later")
		assertSameItems(t, seen.snapshot(), "pen", "route v1", "fallback v?")
		assertSameItems(t, kafkatest.Values(s.Read(replies, 1)), "PING")
	})
}

func TestInvalidRoutesAndMiddlewareAreAllReported(t *testing.T) {
	s := fixture{groupType: "share", group: "g", topic: "t", cluster: factory.Config{Brokers: []string{"localhost:9092"}}}
	_, err := s.buildContainer(listener.Router{Routes: map[string]listener.Handler{
		"a": nil, "b": listener.Batch[string](func(context.Context, []*textRecord) error { return nil }), "c": listener.Reply[string, string]{},
	}, Fallback: listener.Router{}}, listener.Filter(nil), listener.Timeout(0), listener.RateLimit(0, 0), listener.OnPublish(nil))
	assertConfigError(t, err, `route "a": the handler is nil`, `route "b": a Batch`, `route "c": the handler is nil`, "fallback route: the Router has no Routes",
		"Filter:", "Timeout must", "records a second", "a burst", "OnPublish:")
	_, err = factory.NewSender(factory.Config{}, listener.Output[string]{})
	assertConfigError(t, err, "no Brokers", "Output.Topic")
}

func replyInUpperCase(_ context.Context, r *textRecord) (string, error) {
	switch r.Value {
	case "no reply":
		return "", listener.ErrNoReply
	case "oversized":
		return newIncompressibleString(40 << 10), nil
	}
	return strings.ToUpper(r.Value), nil
}

func TestReplyUsesRequestTopicAndPartition(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		replies := s.NewTopic(3, "max.message.bytes=10000")
		id, err := newSender(s, listener.Output[string]{}).Request(t.Context(), "ping", replies,
			listener.WithReplyPartition(2), listener.WithKey([]byte("k")), listener.WithHeader("traceparent", []byte("trace")))
		if err != nil {
			t.Fatal(err)
		}
		to := listener.ReplyTopicHeader
		s.sendRecords(newRecord("no reply", to, replies), newRecord("oversized", to, replies), newRecord("no reply topic"), newRecord("illegal", to, "a b"),
			newRecord("missing", to, replies+"-missing"), newRecord("short", to, replies, listener.ReplyPartitionHeader, "1"))
		type traceKey struct{}
		l := s.startWatchedListener(listener.Reply[string, string]{Handle: replyInUpperCase, To: listener.Output[string]{TypeID: "answer"}, AllowedTopics: []string{replies + "*"}}, listener.Attempts(1),
			listener.OnPublish(func(ctx context.Context, m *listener.Message) {
				listener.WithHeader("traceparent", ctx.Value(traceKey{}).([]byte))(m)
			}),
			listener.Use(func(next listener.Next) listener.Next {
				return func(ctx context.Context, rs []*listener.Raw) error {
					trace, _ := rs[0].Header("traceparent")
					return next(context.WithValue(ctx, traceKey{}, trace), rs)
				}
			}))
		s.waitUntilSettled("oversized", "no reply topic", "illegal", "missing", "short")
		if r := l.WaitAccept(listenertest.Sent{Topic: s.topic}); len(r.Published) != 1 {
			t.Errorf("published %v", r.Published)
		}
		rs := s.Read(replies, 1)
		r := rs[0]
		actual, _ := listener.CorrelationID(&listener.Raw{Headers: convertHeaders(r)})
		if len(rs) != 1 || actual != id || r.Partition != 2 || string(r.Key) != "k" || string(r.Value) != "PING" ||
			findHeader(r, "traceparent") != "trace" || findHeader(r, listener.TypeHeader) != "answer" || findHeader(r, to) != "" {
			t.Errorf("%d replies, the first %+v", len(rs), r)
		}
	})
}

func TestInputIsAcceptedOnlyOnceItsReplyIsWritten(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		replies, sent := s.Name(), s.sendValues("ping")
		l := s.startWatchedListener(listener.Reply[string, string]{Handle: replyInUpperCase, To: listener.Output[string]{Topic: replies}}, listener.Attempts(1))
		kafkatest.WaitUntil(t, "a failed write", func() bool { return isOutputFailing(l.Container) })
		if actual := l.Container.Status().Totals; actual.Accepted+actual.Rejected+actual.Retries > 0 || s.TopicExists(replies) {
			t.Fatalf("with no reply topic: %+v", actual)
		}
		s.CreateTopic(replies, 1)
		l.WaitAccept(sent[0])
		assertSameItems(t, kafkatest.Values(s.Read(replies, 0)), "PING")
		s.waitUntilSettled()
	})
}

// observeFirstFailure returns an option that sends the error of a failed attempt to the channel, if that has room.
func observeFirstFailure() (listener.Option, <-chan error) {
	failures := make(chan error, 1)
	return listener.OnEvent(func(e listener.Event) {
		if e.Record != nil && e.Err != nil && len(failures) == 0 {
			failures <- e.Err
		}
	}), failures
}

func TestReplyRejectedByBrokerIsNotRetried(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		replies := s.NewTopic(1, "cleanup.policy=compact") // takes no record without a key
		if s.Fake != nil {
			s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: replies, Err: kerr.InvalidRecord, Count: -1})
		}
		s.sendValues("keyless")
		observer, failures := observeFirstFailure()
		s.startWatchedListener(listener.Reply[string, string]{Handle: replyInUpperCase, To: listener.Output[string]{Topic: replies}}, observer)
		if err := kafkatest.ReceiveValue(t, "a failure", failures); !ack.IsPermanent(err) {
			t.Fatalf("the record is retried after %v", err)
		}
		s.waitUntilSettled("keyless")
	})
}

func TestOnlyAFixedReplyTopicWaitsForItsSchema(t *testing.T) {
	t.Parallel()
	server, c := startSchemaRegistry(t)
	server.SeedSchema("json-value", 1, 1, sr.Schema{Schema: "{}", Type: sr.TypeJSON})
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		down := strings.Contains(r.URL.Path, "down")
		if down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return down
	})
	for _, test := range []struct {
		requested, fixed, subject string
		isOutage                  bool
	}{
		{requested: "unknown"},
		{requested: "json"},
		{requested: "down", isOutage: true},
		{requested: "any", subject: "unknown", isOutage: true},
		{fixed: "unknown", isOutage: true},
	} {
		var allowed []string
		if test.fixed == "" {
			allowed = []string{"*"}
		}
		r := listenertest.Handle(t, listener.Reply[string, item]{
			AllowedTopics: allowed,
			Handle:        func(context.Context, *textRecord) (item, error) { return item{}, nil },
			To:            listener.Output[item]{Topic: test.fixed, Encoder: registry.EncodeAvro[item](c, registry.Writer{Subject: test.subject})},
		}, listener.Message{Headers: []listener.Header{{Key: listener.ReplyTopicHeader, Value: []byte(test.requested)}}})
		if ack.IsOutage(r.Err) != test.isOutage || r.DeadLettered == test.isOutage {
			t.Errorf("%+v: unexpected result: %v", test, r)
		}
	}
}

// failingPublisher fails every write.
type failingPublisher struct {
	source.Publisher
	err error
}

func (p failingPublisher) Enqueue(context.Context, listener.Message, source.WriteObserver) error {
	return p.err
}

func (failingPublisher) Reopen() {}
func (failingPublisher) Close()  {}

func TestReplyAuthenticationFailureIsOutage(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		built, err := s.buildContainer(acceptText)
		s.requireNoError(err)
		observer, failures := observeFirstFailure()
		c, err := listener.New(source.Wiring{Source: built.Source(), Publisher: failingPublisher{err: listener.ErrAuthentication}, Logger: s.cluster.Logger},
			listener.Reply[string, string]{Handle: replyInUpperCase, AllowedTopics: []string{"replies"}}, listener.Backoff(time.Hour, time.Hour), observer)
		s.requireNoError(err)
		s.sendRecords(newRecord("ping", listener.ReplyTopicHeader, "replies"))
		s.runInBackground(c.Run)
		if err := kafkatest.ReceiveValue(t, "a failure", failures); !ack.IsOutage(err) {
			t.Errorf("the attempt counts after %v", err)
		}
	})
}

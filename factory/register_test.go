package factory_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

var offlineConfig = factory.Config{Brokers: []string{"localhost:9092"}}

func assertConfigError(t *testing.T, err error, expectedTexts ...string) {
	t.Helper()
	if !errors.Is(err, listener.ErrConfig) {
		t.Fatalf("actual %v, expected ErrConfig", err)
	}
	for _, p := range expectedTexts {
		if !strings.Contains(err.Error(), p) {
			t.Errorf("%q is not in:\n%v", p, err)
		}
	}
}

func ExampleRegister() {
	type Shop struct {
		Resize listener.Func[string] `share:"thumbnails" topics:"images" concurency:"64" order:"key"`
		Post   listener.Func[string] `group:"ledger" topics:"orders"`
	}
	_, err := factory.Register(factory.Config{Brokers: []string{"localhost:9092"}}, Shop{
		Resize: func(context.Context, *listener.Record[string]) error { return nil },
	})
	fmt.Println(err)
	// Output:
	// registering Shop: invalid configuration:
	// field Resize: unknown tag "concurency": did you mean "concurrency"?
	// field Resize: a share group has no order: remove the order tag, or use a consumer group (the group tag)
	// field Post: the handler is nil: set the field
}

func TestRegisterReportsEveryValidationError(t *testing.T) {
	type fn = listener.Func[string]
	type Nested struct{ Bare fn }
	type broken struct {
		*Nested
		Inner   struct{ Bare listener.Handler }
		Values  fn                                       `group:"a" topics:"x,,y z" concurrency:"many" order:"keys" backoff:"1s,2s,3s" time-limit:"5" dlt:"{topic}!" autostart:""`
		Both    fn                                       `share:"b" group:"b" topic:"x" batch-size:"3"`
		Unset   fn                                       `share:"${HARK_NO_SUCH_VARIABLE}" topics:"${A:-x}" name:"${"`
		Plain   func(context.Context, *textRecord) error `share:"c" topics:"x"`
		hidden  fn                                       `share:"d" topics:"x"`
		First   fn                                       `share:"e" topics:"x" name:"twin"`
		Second  fn                                       `group:"e" topics:"x" name:"twin"`
		Range   fn                                       `share:"f" concurrency:"1000000"`
		Options fn                                       `group:"g" concurrency:"1000000"`
	}
	ok := acceptText
	_, err := factory.Register(factory.Config{}, &broken{Values: ok, Both: ok, Unset: ok, hidden: ok, First: ok, Second: ok, Range: ok, Options: ok},
		factory.For("Rang"), factory.For("Range", factory.ConsumerConfig(func(*consumer.Config) {})))
	assertConfigError(t, err, "no Brokers", "field Bare: it has no group", "field Bare: the handler is nil", "field Inner.Bare: the handler is nil",
		`"y z"`, `"many" is not a positive integer`, `did you mean "key"?`, "the initial and the maximum", `"5" is not a positive duration`, "tag dlt", "the value is empty",
		"both share and group", `did you mean "topics"?`, "batch-size needs a listener.Batch",
		"HARK_NO_SUCH_VARIABLE is not set", "shell's dash", "no closing brace",
		"field Plain: it has a listener's tags", "field hidden: it is not exported",
		`field Second: field First has the name "twin"`, `makes "e" a share group`,
		"Topics is empty", "exactly one of Topics", `For("Range") changes the config of the other group type`, `For("Rang") names no listener: did you mean "Range"?`)
	if n := strings.Count(err.Error(), "no Brokers"); n != 1 {
		t.Errorf("the cluster's problem is named %d times", n)
	}
	if n := strings.Count(err.Error(), "concurrency must be from"); n != 2 {
		t.Errorf("%d of the two fields with an invalid config report their invalid option", n)
	}
	for _, notListeners := range []any{nil, (*broken)(nil), ok, struct{ N int }{}} {
		_, err := factory.Register(offlineConfig, notListeners)
		assertConfigError(t, err)
	}
}

func TestTagsPlaceholdersAndSettingsInCode(t *testing.T) {
	t.Setenv("HARK_TAG_TOPICS", "a, b")
	t.Setenv("HARK_TAG_EMPTY", "")
	type shop struct {
		DB      *strings.Builder      `json:"db"`
		Tagged  listener.Func[string] `share:"s" topics:"${HARK_TAG_TOPICS:x}" concurrency:"${HARK_TAG_EMPTY:${HARK_TAG_UNSET:7}}" start:"latest" max-in-flight:"9"`
		Plain   listener.Handler      `group:"c" pattern:"a\\..*" order:"key" start:"latest"`
		Renamed listener.Router       `group:"c" topics:"a" name:"special" concurrency:"7"`
	}
	var shared share.Config
	var consumers []consumer.Config
	r, err := factory.Register(offlineConfig, shop{Tagged: acceptText, Plain: acceptText, Renamed: listener.Router{Routes: map[string]listener.Handler{"a": acceptText}}},
		factory.For("special", factory.Options(listener.Concurrency(3)), factory.ConsumerConfig(func(c *consumer.Config) { c.Group += "-own" })),
		factory.Options(listener.Concurrency(2)),
		factory.ShareConfig(func(c *share.Config) { shared = *c }),
		factory.ConsumerConfig(func(c *consumer.Config) { consumers = append(consumers, *c); c.Group += "-all" }))
	if err != nil {
		t.Fatal(err)
	}
	var actual []string
	for _, c := range r.Containers() {
		s := c.Status()
		actual = append(actual, fmt.Sprint(s.Name, " ", s.Kind, " ", s.Group, " ", s.Concurrency))
	}
	assertSameItems(t, actual, "Tagged share s 7", "Plain consumer c-all 2", "special consumer c-all-own 3")
	if !slices.Equal(shared.Topics, []string{"a", "b"}) || shared.MaxInFlight != 9 || shared.GroupSettings["share.auto.offset.reset"] != "latest" {
		t.Errorf("share config %+v", shared)
	}
	if c := consumers[0]; c.Pattern != `a\..*` || c.Order != consumer.ByKey || c.Start != consumer.Latest() {
		t.Errorf("consumer config %+v", c)
	}
}

func TestPolicyTagsTakeEffect(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var seen recorder[string]
		dlt := s.topic + ".DLT"
		s.CreateTopic(dlt, 1)
		s.sendValues("a", "b")
		r := s.registerHandler("Job", `attempts:"2" backoff:"1ms" retry-topics:"10ms" dlt:"{topic}.DLT" batch-size:"1" batch-wait:"1h" time-limit:"10ms"`,
			listener.Batch[string](func(ctx context.Context, rs []*textRecord) error {
				seen.add(fmt.Sprint(rs[0].Value, len(rs)))
				if rs[0].Value == "a" {
					select {
					case <-ctx.Done():
					case <-time.After(time.Minute):
					}
				}
				return nil
			}))
		s.runInBackground(r.Run)
		if actual := findHeader(s.Read(dlt, 1)[0], "kafka_exception-fqcn"); actual != "hark.TimeLimit" {
			t.Errorf("the dead letter's type is %q", actual)
		}
		if n := seen.add("a1") - 1; n != 4 {
			t.Errorf("%d attempts, expected two on each topic: %v", n, seen.snapshot())
		}
	})
}

func TestRegisterFollowsAPointerToListeners(t *testing.T) {
	type orders struct {
		Post listener.Func[string] `group:"ledger" topics:"orders"`
	}
	type service struct{ Callback listener.Func[string] }
	type shop struct {
		Resize  listener.Func[string] `share:"thumbnails" topics:"images"`
		Orders  *orders
		Service *service
	}
	r, err := factory.Register(offlineConfig, shop{acceptText, &orders{acceptText}, &service{}})
	if err != nil || r.Container("Orders.Post") == nil {
		t.Errorf("Orders.Post is not registered: %v", err)
	}
	_, err = factory.Register(offlineConfig, shop{Resize: acceptText})
	assertConfigError(t, err, "field Orders.Post: the handler is nil")
}

func TestInvalidFairnessAndTopicTagsAreReported(t *testing.T) {
	type fn = listener.Func[string]
	type broken struct {
		Values  fn `share:"a" topics:"x" fair-by:"header:" max-concurrency-per-key:"0" create-topics:"1,2,3"`
		Ordered fn `group:"b" topics:"y" fair-by:"key" create-topics:"2"`
		Pattern fn `group:"c" pattern:"x.*" create-topics:"2"`
		Other   fn `share:"d" topics:"y" create-topics:"3" max-concurrency-per-key:"2"`
	}
	_, err := factory.Register(offlineConfig, broken{acceptText, acceptText, acceptText, acceptText})
	assertConfigError(t, err, "expected key, topic or header:NAME", `"0" is not a positive integer`, "that and a replication factor",
		"would break the order", "needs a topics tag", `topic "y" is declared twice`, "MaxConcurrencyPerKey needs FairBy")
}

func TestFairnessTagsTakeEffect(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "share")
	s.sendRecords(newRecord("a1", "tenant", "a"), newRecord("a2", "tenant", "a"), newRecord("b1", "tenant", "b"))
	var started recorder[string]
	r := s.registerHandler("Job", `fair-by:"header:tenant" max-concurrency-per-key:"1"`, newTextHandler(func(r *textRecord) error {
		started.add(r.Value)
		<-t.Context().Done()
		return nil
	}))
	s.runInBackground(r.Run)
	kafkatest.WaitUntil(t, "the second tenant to start", func() bool { return slices.Contains(started.snapshot(), "b1") && len(started.snapshot()) > 1 })
	assertSameItems(t, started.snapshot(), "a1", "b1")
}

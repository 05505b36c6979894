package factory

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/certtest"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// securedGroupTypes are the group types, each with the grants that docs/security.md lists for it, Read first.
var securedGroupTypes = []struct {
	name    string
	onGroup []kmsg.ACLOperation
	build   buildListener
}{
	{"share", []kmsg.ACLOperation{kmsg.ACLOperationRead, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs}, buildShareListener},
	{"consumer", []kmsg.ACLOperation{kmsg.ACLOperationRead}, newConsumerBuilder(nil)},
}

// grant allows operations on the resources whose names start with prefix.
type grant struct {
	resourceType kmsg.ACLResourceType
	prefix       string
	operations   []kmsg.ACLOperation
}

// brokerConfigs lets a share group learn its delivery limit where that is a setting of the broker.
var brokerConfigs = grant{kmsg.ACLResourceTypeCluster, "kafka-cluster", []kmsg.ACLOperation{kmsg.ACLOperationDescribeConfigs}}

// securedCluster is a cluster with SCRAM over TLS, and a topic that holds "good" and "bad".
type securedCluster struct {
	group, topic string
	password     string
	config       Config // from a client.properties file
}

// newSecuredCluster returns Apache Kafka if there is one, else an embedded broker, with a user who has only these grants.
func newSecuredCluster(t *testing.T, grants func(group, topic string) []grant) securedCluster {
	var s securedCluster
	var user, brokers, trust string
	if os.Getenv("HARK_TEST_BROKERS") != "" {
		c := kafkatest.NewSecure(t)
		s.group, s.topic = c.NewGroup(), c.NewTopic(1)
		c.Produce(kafkatest.NewRecords(s.topic, "good", "bad")...)
		user, s.password = c.NewUser()
		for _, g := range grants(s.group, s.topic) {
			c.GrantACLs(user, g.resourceType, g.prefix, g.operations...)
		}
		if !c.IsVersionAtLeast("4.3") {
			c.GrantACLs(user, brokerConfigs.resourceType, brokerConfigs.prefix, brokerConfigs.operations...)
		}
		brokers, trust = strings.Join(c.SecureBrokers, ","), "ssl.truststore.location="+c.CAFile
	} else {
		s.group, s.topic, user, s.password = "shop", "orders", "ann", "hunter2"
		var acls []kfake.ACL
		for _, g := range append(grants(s.group, s.topic), brokerConfigs) {
			for _, op := range g.operations {
				acls = append(acls, kfake.ACL{Resource: g.resourceType, Name: g.prefix, Pattern: kmsg.ACLResourcePatternTypePrefixed, Operation: op, Allow: true})
			}
		}
		ca := certtest.NewCA("ca")
		c := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, s.topic), kfake.TLS(&tls.Config{Certificates: ca.Issue("127.0.0.1").TLS()}),
			kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "admin", "admin"), kfake.User("SCRAM-SHA-512", user, s.password, acls...))
		t.Cleanup(c.Close)
		admin := newClient(t, Config{Brokers: c.ListenAddrs(), TLS: &tls.Config{RootCAs: ca.Pool()}, SASL: SASLPlain("admin", "admin")})
		if err := admin.ProduceSync(t.Context(), kafkatest.NewRecords(s.topic, "good", "bad")...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		brokers, trust = c.ListenAddrs()[0], "ssl.ca.pem="+strings.ReplaceAll(ca.CertPEM(), "\n", `\n`)
	}

	var err error
	s.config, err = ConfigFromFile(writePropertiesFile(t, "bootstrap.servers="+brokers, trust, "security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512",
		fmt.Sprintf("sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;", user, s.password)))
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.DebugLevel)
	s.config.Logger = zap.New(core)
	t.Cleanup(func() {
		for _, e := range logs.All() {
			if line := fmt.Sprint(e.Message, e.ContextMap()); strings.Contains(line, s.password) {
				t.Errorf("the password was logged: %s", line)
			}
		}
	})
	return s
}

// buildMinimalGrants are the grants on the group, on the topic, and on its dead letters, in that order.
func buildMinimalGrants(onGroup []kmsg.ACLOperation, group, topic string) []grant {
	return []grant{
		{kmsg.ACLResourceTypeGroup, group, onGroup},
		{kmsg.ACLResourceTypeTopic, topic, []kmsg.ACLOperation{kmsg.ACLOperationRead}},
		{kmsg.ACLResourceTypeTopic, topic + "-dlt", []kmsg.ACLOperation{kmsg.ACLOperationWrite, kmsg.ACLOperationCreate}},
	}
}

func TestScramOverTLSConsumesAndDeadLetters(t *testing.T) {
	t.Parallel()
	for _, groupType := range securedGroupTypes {
		t.Run(groupType.name, func(t *testing.T) {
			t.Parallel()
			s := newSecuredCluster(t, func(group, topic string) []grant { return buildMinimalGrants(groupType.onGroup, group, topic) })
			ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
			defer cancel()
			var once sync.Once
			handled := make(chan string, 1)
			c, err := groupType.build(s.config, s.group, s.topic, listener.Func[string](func(_ context.Context, r *listener.Record[string]) error {
				if r.Value == "bad" {
					return ack.Permanent(errors.New("bad record"))
				}
				once.Do(func() { handled <- r.Value })
				return nil
			}), listener.Concurrency(1), listener.OnEvent(func(e listener.Event) {
				if e.Kind == listener.DeadLettered {
					cancel()
				}
			}))
			if err == nil {
				err = c.Run(ctx)
			}
			if err != nil || errors.Is(ctx.Err(), context.DeadlineExceeded) {
				t.Fatalf("no dead letter: %v, %+v", err, c.Status())
			}
			if actual := kafkatest.ReceiveValue(t, "the good record", handled); actual != "good" {
				t.Errorf("handled %q", actual)
			}

			reader := newClient(t, s.config)
			reader.AddConsumeTopics(s.topic + "-dlt")
			readCtx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
			defer cancel()
			if deadLetters := reader.PollFetches(readCtx); fmt.Sprint(kafkatest.Values(deadLetters.Records())) != "[bad]" {
				t.Errorf("dead letters are %q, %v", kafkatest.Values(deadLetters.Records()), deadLetters.Err())
			}
		})
	}
}

func TestRunReportsCauseOfStartFailure(t *testing.T) {
	t.Parallel()
	denyRead := func(g *grant) { g.operations = append(slices.Clone(g.operations[1:]), kmsg.ACLOperationDescribe) }
	refuseDial := func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	}
	testCases := []struct {
		name         string
		deny         func([]grant) []grant
		misconfigure func(*Config)
		expected     error
	}{
		{"address", nil, func(c *Config) { c.TLS, c.Options = nil, []kgo.Opt{kgo.Dialer(refuseDial)} }, listener.ErrUnreachable},
		{"password", nil, func(c *Config) { c.SASL = SASLScram512(c.SASL.user, "wrong") }, listener.ErrAuthentication},
		{"no authentication", nil, func(c *Config) { c.SASL = SASL{} }, listener.ErrAuthentication},
		{"certificate", nil, func(c *Config) { c.TLS.RootCAs = certtest.NewCA("other").Pool() }, listener.ErrTLS},
		{"no TLS", nil, func(c *Config) { c.TLS = nil }, listener.ErrTLS},
		{"no group ACL", func(gs []grant) []grant { return gs[1:] }, nil, listener.ErrAuthorization},
		{"no topic ACL", func(gs []grant) []grant { return gs[:1] }, nil, listener.ErrAuthorization},
		{"no Read on the group", func(gs []grant) []grant { denyRead(&gs[0]); return gs }, nil, listener.ErrAuthorization},
		{"no Read on the topic", func(gs []grant) []grant { denyRead(&gs[1]); return gs }, nil, listener.ErrAuthorization},
	}
	var wg sync.WaitGroup // the cases mostly wait, so they run without the limit of t.Parallel
	defer wg.Wait()
	for _, groupType := range securedGroupTypes {
		for _, m := range testCases {
			wg.Go(func() {
				t.Run(groupType.name+"/"+m.name, func(t *testing.T) {
					s := newSecuredCluster(t, func(group, topic string) []grant {
						grants := buildMinimalGrants(groupType.onGroup, group, topic)
						if m.deny != nil {
							return m.deny(grants)
						}
						return grants
					})
					if m.misconfigure != nil {
						m.misconfigure(&s.config)
					}
					c, err := groupType.build(s.config, s.group, s.topic, listener.Func[string](func(context.Context, *listener.Record[string]) error {
						t.Error("a record was handled")
						return nil
					}))
					if err != nil {
						t.Fatal(err)
					}
					ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second) // the documented bound
					defer cancel()
					err = c.Run(ctx)
					if !errors.Is(err, m.expected) || ctx.Err() != nil || strings.Contains(err.Error(), s.password) {
						t.Errorf("Run returned %v, expected %v within 15 s", err, m.expected)
					}
					t.Log(err)
				})
			})
		}
	}
}

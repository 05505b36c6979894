package factory

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// The user may not describe configs, nor use the retry group, and may see but not read a retry topic.
func TestNullKeyIsDeadLetteredToACompactedTopicWithMinimalACLs(t *testing.T) {
	t.Parallel()
	for name, engine := range map[string]consumer.Engine{"franz-go": nil, "kafka-go": kafkago.Engine{}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.NewSecure(t)
			group, topic := c.NewGroup(), c.Name()
			c.CreateTopic(topic, 1)
			c.CreateTopic(topic+"-dlt", 1, "cleanup.policy=compact")
			c.CreateTopic(topic+"-retry", 1)
			c.Produce(&kgo.Record{Topic: topic, Value: []byte("keyless")})
			user, password := c.NewUser()
			c.GrantACLs(user, kmsg.ACLResourceTypeTopic, topic+"-dlt", kmsg.ACLOperationWrite)
			c.GrantACLs(user, kmsg.ACLResourceTypeTopic, topic+"-retry", kmsg.ACLOperationDescribe)
			for resourceType, resource := range map[kmsg.ACLResourceType]string{kmsg.ACLResourceTypeGroup: group, kmsg.ACLResourceTypeTopic: topic} {
				req := kmsg.NewPtrCreateACLsRequest()
				req.Creations = []kmsg.CreateACLsRequestCreation{{
					ResourceType: resourceType, ResourceName: resource, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
					Principal: "User:" + user, Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
				}}
				if _, err := req.RequestWith(t.Context(), c.Client); err != nil {
					t.Fatal(err)
				}
			}
			c.GrantACLs(user, kmsg.ACLResourceTypeTopic, topic+"-dlt", kmsg.ACLOperationDescribe) // waits for the ACLs above too

			core, logs := observer.New(zap.WarnLevel)
			cluster := Config{Brokers: c.SecureBrokers, TLS: c.TLS, SASL: SASLScram512(user, password), Logger: zap.New(core)}
			ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
			defer cancel()
			container, err := NewConsumer(cluster).Container(consumer.Config{Group: group, Topics: []string{topic}, Engine: engine},
				listener.Func[[]byte](func(context.Context, *listener.Raw) error { return ack.Permanent(errors.New("rejected")) }),
				listener.OnEvent(func(e listener.Event) {
					switch e.Kind {
					case listener.DeadLettered:
						e.Container.Stop()
					case listener.ProblemRaised:
						t.Errorf("problem: %v", e.Problem)
					}
				}))
			if err != nil {
				t.Fatal(err)
			}
			if err := errors.Join(container.Run(ctx), ctx.Err()); err != nil {
				t.Fatal(err)
			}
			if value := c.Read(topic+"-dlt", 1)[0].Value; string(value) != "keyless" {
				t.Errorf("the dead letter's value is %q", value)
			}
			if logs.FilterMessageSnippet("grant DescribeConfigs").Len() != 1 || logs.FilterMessageSnippet("could not inspect").Len() != 0 {
				t.Errorf("warnings: %v", logs.All())
			}
		})
	}
}

package producer

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
)

func TestEnsureKeepsConfigsThatPolicyAllows(t *testing.T) {
	t.Parallel()
	for rejectedConfig, expected := range map[string][2]string{ // retention.ms and max.message.bytes
		"retention.bytes=-1":        {"-1", "2065536"},
		"retention.ms=-1":           {"3600000", "2065536"},
		"max.message.bytes=2065536": {"-1", "1048588"},
	} {
		t.Run(rejectedConfig, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.NewFake(t)
			sourceTopic := c.NewTopic(1, "retention.ms=-1", "max.message.bytes=2000000")
			spec := source.TopicSpec{Name: sourceTopic + "-dlt", Source: sourceTopic, Retention: time.Hour, InheritRetention: true}
			c.Fake.ControlKey(int16(kmsg.CreateTopics), func(req kmsg.Request) (kmsg.Response, error, bool) {
				c.Fake.KeepControl()
				resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
				resp.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: spec.Name, ErrorCode: kerr.PolicyViolation.Code}}
				return resp, nil, slices.ContainsFunc(req.(*kmsg.CreateTopicsRequest).Topics[0].Configs, func(config kmsg.CreateTopicsRequestTopicConfig) bool {
					return config.Name+"="+*config.Value == rejectedConfig
				})
			})
			_, err := newPublisher(t, c.Brokers).Ensure(t.Context(), spec)
			assertNoError(t, err)
			if actual := [2]string{fetchTopicConfig(t, c, spec.Name, "retention.ms"), fetchTopicConfig(t, c, spec.Name, "max.message.bytes")}; actual != expected {
				t.Errorf("retention.ms and max.message.bytes are %q, expected %q", actual, expected)
			}
		})
	}
}

package kafkago_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
)

func TestRackWorksWithDialerOrTransport(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(1)
	c.FillTopic(topic, 1)
	var hasFetchedWithRack atomic.Bool
	if c.Fake != nil {
		c.Fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			if req.(*kmsg.FetchRequest).Rack == "east" {
				hasFetchedWithRack.Store(true)
			}
			return nil, nil, false
		})
	}
	path := filepath.Join(t.TempDir(), "client.properties")
	if err := os.WriteFile(path, []byte("client.rack=east\nbootstrap.servers="+strings.Join(c.Brokers, ",")), 0o600); err != nil {
		t.Fatal(err)
	}
	fromFile, err := factory.ConfigFromFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for source, cluster := range map[string]factory.Config{"file": fromFile, "Options": {Brokers: c.Brokers, Options: []kgo.Opt{kgo.Rack("east")}}} {
		for _, e := range []kafkago.Engine{{Dialer: &kafka.Dialer{}}, {Transport: &kafka.Transport{}}} {
			m, err := receiveFirstMessage(t, cluster, consumer.Config{Group: c.NewGroup(), Topics: []string{topic}, Engine: e})
			if err != nil || m.Topic != topic {
				t.Fatalf("rack from %s: topic %q, error %v", source, m.Topic, err)
			}
			if c.Fake != nil && !hasFetchedWithRack.Swap(false) {
				t.Errorf("rack from %s: no Fetch request had it", source)
			}
		}
	}
}

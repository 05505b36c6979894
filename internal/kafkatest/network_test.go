package kafkatest_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
)

func TestClientReconnectsAfterCut(t *testing.T) {
	t.Parallel()
	c, n := kafkatest.New(t), kafkatest.NewNetwork(t)
	topic, client := c.NewTopic(1), c.NewClient(kgo.Dialer(n.Dial))
	for _, r := range kafkatest.NewRecords(topic, "before", "after") {
		if err := client.ProduceSync(newTimeoutContext(t), r).FirstErr(); err != nil {
			t.Fatal(err)
		}
		n.CloseConnections()
	}
	assertValues(t, c.Read(topic, 2), "before", "after")
}

package consumer_test

import (
	"testing"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
)

func TestEveryBalanceWorksWithZeroTopicIDs(t *testing.T) {
	runOnBalances(t, kafkatest.New, allBalances, func(t *testing.T, f *fixture, balance consumer.Balance) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 100)
		container, err := f.newFactory(f.MaskTopicIDs(topic).Dial).Container(f.longSessionConfig(balance, topic), acceptAll)
		if err != nil {
			t.Fatal(err)
		}
		m := &member{Container: container, t: t}
		m.startRun()
		f.WaitCommitted(f.group, topic)
		f.assertMemberCount(1)
		m.Stop()
		if err := m.waitForResult(); err != nil {
			t.Fatal(err)
		}
		f.assertMemberCount(0)
		if count := m.Status().Totals.Accepted; count != 100 {
			t.Errorf("accepted %d records, expected 100", count)
		}
	})
}

package control

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafkatest"
)

func TestReadNewOmitsEarlierMessages(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	group := c.NewGroup()
	topic := NewTopic(group, kafka.NewRouter(c.Client), kafka.Decompressor(c.Client), nil)
	assertRead := func(expected string, messages []Message, err error) {
		t.Helper()
		var ids []string
		for _, message := range messages {
			ids = append(ids, message.ID)
		}
		if actual := fmt.Sprint(ids); actual != expected || err != nil {
			t.Errorf("read %s and the error %v, expected %s", actual, err, expected)
		}
	}
	writeReport := func(id string, age time.Duration) {
		c.Produce(&kgo.Record{Topic: NameTopic(group), Value: encodeMessage(Message{Type: TypeReport, ID: id}), Timestamp: time.Now().Add(-age)})
	}
	if _, err := topic.ReadNew(t.Context()); !errors.Is(err, ErrMissing) {
		t.Fatalf("expected ErrMissing, actual %v", err)
	}
	c.CreateTopic(NameTopic(group), 1)
	writeReport("earlier", time.Hour)
	messages, err := topic.ReadSince(t.Context(), time.Now().Add(-time.Minute))
	assertRead("[]", messages, err)
	messages, err = topic.ReadNew(t.Context())
	assertRead("[]", messages, err)

	c.Produce(&kgo.Record{Topic: NameTopic(group), Value: []byte("malformed"), Timestamp: time.Now().Add(-time.Hour)})
	writeReport("later", 0)
	messages, err = topic.ReadNew(t.Context())
	assertRead("[later]", messages, err)
	messages, err = topic.ReadNew(t.Context())
	assertRead("[]", messages, err)
	messages, err = topic.ReadSince(t.Context(), time.Now().Add(-time.Minute))
	assertRead("[later]", messages, err)
}

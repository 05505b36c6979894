package factory_test

import (
	"context"
	"fmt"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
)

// A listener needs one socket for its fetches from the leader of the one partition, and the
// pool keeps one for each concurrent request, of which a slow machine has more. With no sharing
// each listener would have three or more.
func TestListenersOfARegistryShareSockets(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		const listenerCount = 24
		var sockets kafkatest.SocketCounter
		s.cluster.Options = []kgo.Opt{kgo.Dialer(sockets.Dial)}
		registry := factory.NewRegistry(s.cluster)
		values := make(chan string, 10*listenerCount)
		handler := newTextHandler(func(r *textRecord) error {
			values <- r.Value
			return nil
		})
		groupTag := map[string]string{"share": "share", "consumer": "group"}[s.groupType]
		for i := range listenerCount {
			tag := fmt.Sprintf(`name:"%d" %s:%q topics:%q`, i, groupTag, s.NewGroup(), s.topic)
			listeners := reflect.New(reflect.StructOf([]reflect.StructField{{Name: "Handler", Type: reflect.TypeOf(handler), Tag: reflect.StructTag(tag)}}))
			listeners.Elem().Field(0).Set(reflect.ValueOf(handler))
			if err := registry.Register(t.Context(), listeners.Interface()); err != nil {
				t.Fatal(err)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		result := make(chan error, 1)
		go func() { result <- registry.Run(ctx) }()
		deliverValue := func(value string, expectedCount int) {
			s.sendValues(value)
			for expectedCount > 0 {
				if kafkatest.ReceiveValue(t, "the value "+value, values) == value {
					expectedCount--
				}
			}
		}

		deliverValue("first", listenerCount)
		kafkatest.WaitUntil(t, "under 3 sockets a listener", func() bool { return sockets.OpenCount() < listenerCount*3 })
		for i := range listenerCount / 2 {
			if err := registry.Stop(ctx, fmt.Sprint(i)); err != nil {
				t.Fatal(err)
			}
		}
		deliverValue("second", listenerCount/2)
		cancel()
		if err := kafkatest.ReceiveValue(t, "the end of Run", result); err != nil {
			t.Error(err)
		}
		kafkatest.WaitUntil(t, "every socket to close", func() bool { return sockets.OpenCount() == 0 })
	})
}

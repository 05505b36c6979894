package listenertest_test

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
	"github.com/hark-go/hark/share"
)

// newForwarder returns a handler that sends each value to the topic "out" of cluster.
func newForwarder(t *testing.T, cluster factory.Config) listener.Handler {
	sender, err := factory.NewSender(cluster, listener.Output[string]{Topic: "out"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sender.Close)
	return listener.Func[string](func(ctx context.Context, r *listener.Record[string]) error { return sender.Send(ctx, r.Value) })
}

func assertPublished(t *testing.T, r listenertest.Result, value string) {
	t.Helper()
	if r.Outcome != ack.Accept || len(r.Published) != 1 || r.Published[0].Topic != "out" || string(r.Published[0].Value) != value {
		t.Errorf("the result is %v, with %d published messages", r, len(r.Published))
	}
}

func TestSenderForAnotherClusterIsCapturedAndNeverDials(t *testing.T) {
	forward := newForwarder(t, factory.Config{Brokers: []string{"127.0.0.1:1"}, Options: []kgo.Opt{
		kgo.Dialer(func(context.Context, string, string) (net.Conn, error) {
			t.Error("the sender dialed")
			return nil, errors.ErrUnsupported
		})}})
	assertPublished(t, listenertest.Handle(t, forward, newTextMessage("a")), "a")

	b := listenertest.NewBroker(t)
	l := b.Share(share.Config{Group: "g", Topics: []string{"in"}}, forward)
	assertPublished(t, l.Wait(b.Send("in", newTextMessage("b"))), "b")
}

func TestSenderForTheEmbeddedBrokerWrites(t *testing.T) {
	b := listenertest.NewBroker(t)
	b.Topic("out", 1)
	l := b.Share(share.Config{Group: "g", Topics: []string{"in"}}, newForwarder(t, b.Cluster))
	assertPublished(t, l.Wait(b.Send("in", newTextMessage("a"))), "a")
	if written := b.Read("out", 1); string(written[0].Value) != "a" {
		t.Errorf("the topic holds %q", written[0].Value)
	}
}

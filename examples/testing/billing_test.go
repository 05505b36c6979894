package billing

import (
	"testing"

	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
	"github.com/hark-go/hark/share"
)

func TestWithNoBroker(t *testing.T) {
	r := listenertest.Handle(t, listener.Func[Order](Bill), listenertest.JSON(Order{Cents: -1}))
	if !r.DeadLettered || r.Retries != 0 {
		t.Errorf("got %v", r)
	}
}

func TestOnTheEmbeddedBroker(t *testing.T) {
	b := listenertest.NewBroker(t)
	l := b.Share(share.Config{Group: "billing", Topics: []string{"orders"}}, listener.Func[Order](Bill))

	l.WaitAccept(b.Send("orders", listenertest.JSON(Order{Cents: 100})))
	l.WaitDeadLetter(b.Send("orders", listener.Message{Value: []byte("not JSON")}))
}

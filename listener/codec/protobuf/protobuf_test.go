package protobuf_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/protobuf"
	"github.com/hark-go/hark/listener/listenertest"
)

func Example() {
	ctx := context.Background()
	data, _ := protobuf.Encode(ctx, &listener.Message{}, &durationpb.Duration{Seconds: 90})
	d, err := protobuf.Decode[*durationpb.Duration](ctx, &listener.Raw{}, data)
	fmt.Printf("%x %v %v\n", data, d.AsDuration(), err)
	// Output: 085a 1m30s <nil>
}

func TestEmptyMessagesTombstonesAndMalformedData(t *testing.T) {
	empty, err := protobuf.Encode(t.Context(), &listener.Message{}, &durationpb.Duration{})
	if empty == nil || err != nil {
		t.Fatalf("an empty message returned %v, %v", empty, err)
	}
	h := listener.Func[*durationpb.Duration](func(_ context.Context, r *listener.Record[*durationpb.Duration]) error {
		if r.Tombstone != (r.Offset == 1) || r.Tombstone != (r.Value == nil) {
			t.Errorf("%v: tombstone %t, value %v", r, r.Tombstone, r.Value)
		}
		return nil
	})
	rs := listenertest.HandleAll(t, h, []listener.Message{{Value: empty}, {Value: nil}, {Value: []byte{0xff}}},
		listener.Decode(protobuf.Decode[*durationpb.Duration]))
	if rs[0].Outcome != ack.Accept || rs[1].Outcome != ack.Accept || !rs[2].DeadLettered || !errors.Is(rs[2].Err, listener.ErrDecode) {
		t.Errorf("unexpected result: %v", rs)
	}
}

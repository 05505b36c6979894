package listener_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"weak"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
)

func TestKeptRecordDoesNotRetainItsFetch(t *testing.T) {
	t.Parallel()
	type order struct{ ID string }
	var kept *listener.Record[order]
	for name, handler := range map[string]listener.Handler{
		"Func":  listener.Func[order](func(_ context.Context, r *listener.Record[order]) error { kept = r; return nil }),
		"Batch": listener.Batch[order](func(_ context.Context, rs []*listener.Record[order]) error { kept = rs[0]; return nil }),
	} {
		var weakFetch weak.Pointer[byte]
		t.Run(name, func(t *testing.T) {
			fetch := append(make([]byte, 0, 1<<20), `kh{"ID":"a"}`...)
			weakFetch = weak.Make(&fetch[0])
			headers := []listener.Header{{Key: "text", Value: fetch[1:2]}, {Key: "empty", Value: fetch[2:2]}, {Key: "null"}}
			listenertest.Handle(t, handler, listener.Message{Key: fetch[:1], Value: fetch[2:], Headers: headers})
		})
		kafkatest.WaitUntil(t, "the fetch is freed", func() bool { runtime.GC(); return weakFetch.Value() == nil })
		actual := fmt.Sprintf("%s %s %q %t %t", kept.Key, kept.Value.ID, kept.Headers, kept.Headers[1].Value == nil, kept.Headers[2].Value == nil)
		assertEqual(t, name+": the record", actual, `k a [{"text" "h"} {"empty" ""} {"null" ""}] false true`)
	}
}

package factory_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// lockWindow is a broker's default share.partition.max.record.locks.
const lockWindow = 2000

func TestAbortedTransactionDoesNotStallShareGroup(t *testing.T) {
	t.Parallel()
	const abortedCount = 3 * lockWindow
	f := newTransactionFixture(t, kafkatest.NewReal(t), 1, "max.message.bytes=100000")
	group, received := f.NewGroup(), make(chan string, 1)
	f.SetGroupConfig(group, "share.auto.offset.reset=earliest", "share.isolation.level=read_committed")
	for range 2 { // a lone member could end a stall itself
		assigned := make(chan struct{})
		notifyAssigned := sync.OnceFunc(func() { close(assigned) })
		member, err := factory.NewShare(f.cluster).Container(share.Config{Group: group, Topics: []string{f.output}},
			listener.Func[string](func(_ context.Context, r *textRecord) error {
				received <- r.Value
				return nil
			}),
			listener.Concurrency(lockWindow), // so that a few fetches pass the aborted records
			listener.OnEvent(func(e listener.Event) {
				if e.Kind == listener.Assigned {
					notifyAssigned()
				}
			}))
		if err != nil {
			t.Fatal(err)
		}
		(&fixture{t: t}).runInBackground(member.Run)
		kafkatest.ReceiveValue(t, "an assignment", assigned)
	}

	values := f.produceNumbers(0, 2)
	f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
		if r.Value == values[1] {
			return f.sender.Send(ctx, "committed", listener.WithPartition(0))
		}
		for range abortedCount {
			f.sender.SendAsync(ctx, "aborted", listener.WithPartition(0))
		}
		f.sender.SendAsync(ctx, newRandomText(300_000), listener.WithPartition(0)) // its refusal aborts the transaction
		return nil
	}))
	if offset := f.assertCommitted(f.output, "committed")[0].Offset; offset < abortedCount {
		t.Fatalf("the committed record has offset %d, expected it after %d aborted ones", offset, abortedCount)
	}
	if value := kafkatest.ReceiveValue(t, "the committed record", received); value != "committed" {
		t.Fatalf("the share group received %q", value)
	}
}

func TestLongTransactionHasMarkersDespiteLostRequests(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]requestFault{"none": noFault, "request": dropRequest, "response": dropResponse} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTransactionFixture(t, kafkatest.New(t), 1)
			var writeCount, endCount atomic.Int32
			f.cluster.Options = []kgo.Opt{newFaultDialer(func(key kmsg.Key) requestFault {
				if key == kmsg.Produce {
					writeCount.Add(1)
				}
				if key == kmsg.EndTxn && writeCount.Load() > 0 && endCount.Add(1) == 1 { // that of the first markers
					return fault
				}
				return noFault
			})}
			values := make([]string, 5*lockWindow)
			for i := range values {
				values[i] = strconv.Itoa(i)
			}
			f.produceNumbers(0, 1)
			f.startListener(listener.Func[string](func(ctx context.Context, _ *textRecord) error {
				for i, value := range values {
					f.sender.SendAsync(ctx, value, listener.WithPartition(int32(i%2)), listener.WithKey([]byte{byte(i % 2)}))
				}
				return nil
			}))
			records := f.assertCommitted(f.output, values...)
			assertKeyOrder(t, records)
			nextOffsets, runLengths := map[int32]int64{}, map[int32]int{}
			for _, r := range records {
				if r.Offset != nextOffsets[r.Partition] { // a marker has taken an offset
					runLengths[r.Partition] = 0
				}
				nextOffsets[r.Partition] = r.Offset + 1
				runLengths[r.Partition]++
				if runLengths[r.Partition] >= lockWindow {
					t.Fatalf("partition %d has no marker in the %d offsets up to %d", r.Partition, lockWindow, r.Offset)
				}
			}
		})
	}
}

package golden_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

const commitRecordCount = 17_000

// runCommitVariants runs test on both engines for each encoding of the gaps
// between unfinished offsets. Partition 0 has commitRecordCount records.
func runCommitVariants(t *testing.T, test func(f *fixture, config consumer.Config, name string, unfinished []int64)) {
	t.Parallel()
	for name, unfinished := range map[string][]int64{
		"empty":       nil,
		"no_gaps":     {7},
		"short_gaps":  {0, 1, 128},
		"varint_gaps": {7, 8, 308, 16_998},
	} {
		for engineName, engine := range map[string]consumer.Engine{"franz-go": nil, "kafka-go": kafkago.Engine{}} {
			t.Run(name+"/"+engineName, func(t *testing.T) {
				f := newFixture(t)
				records := make([]*kgo.Record, commitRecordCount)
				for i := range records {
					records[i] = &kgo.Record{Topic: f.topic}
				}
				f.Produce(records...)
				// Null keys have no order. With Unordered, the unfinished records would move to the delay queue.
				config := consumer.Config{Group: f.group, Topics: []string{f.topic}, Order: consumer.ByKey, Engine: engine}
				test(f, config, "commit_"+name+".txt", unfinished)
			})
		}
	}
}

func TestWriteCommitMetadata(t *testing.T) {
	runCommitVariants(t, func(f *fixture, config consumer.Config, name string, unfinished []int64) {
		accepted := make(chan int, commitRecordCount)
		stop := f.startContainer(factory.NewConsumer(f.config).Container(config, listener.Func[[]byte](func(ctx context.Context, r *listener.Raw) error {
			if slices.Contains(unfinished, r.Offset) {
				return waitForCancellation(ctx, r)
			}
			return nil
		}), listener.DrainTimeout(time.Millisecond), listener.SettledEvents(), listener.OnEvent(func(e listener.Event) {
			if e.Kind == listener.Settled {
				accepted <- e.Count
			}
		})))
		for acceptedCount := 0; acceptedCount < commitRecordCount-len(unfinished); {
			acceptedCount += receiveValue(f.t, accepted)
		}
		stop()
		offsets, err := f.Admin.FetchOffsets(f.t.Context(), f.group)
		f.requireNoError(err)
		f.assertGolden(name, fmt.Sprintf("%d %q\n", offsets[f.topic][0].At, offsets[f.topic][0].Metadata))
	})
}

func TestReadCommitMetadata(t *testing.T) {
	runCommitVariants(t, func(f *fixture, config consumer.Config, name string, unfinished []int64) {
		commit, offsets := kadm.Offset{Topic: f.topic, LeaderEpoch: -1}, kadm.Offsets{}
		_, err := fmt.Fscanf(strings.NewReader(f.readGolden(name)), "%d %q", &commit.At, &commit.Metadata)
		f.requireNoError(err)
		offsets.Add(commit)
		f.requireNoError(f.Admin.CommitAllOffsets(f.t.Context(), f.group, offsets))
		f.Produce(&kgo.Record{Topic: f.topic})

		var handled []int64
		stop := f.startContainer(factory.NewConsumer(f.config).Container(config, listener.Func[[]byte](func(_ context.Context, r *listener.Raw) error {
			handled = append(handled, r.Offset)
			return nil
		}), listener.Concurrency(1)))
		f.WaitCommitted(f.group, f.topic)
		stop()
		slices.Sort(handled)
		assertEqual(f.t, "handled offsets", fmt.Sprint(append(slices.Clone(unfinished), commitRecordCount)), fmt.Sprint(handled))
	})
}

package factory_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestCompactedRetryTopicKeepsEveryRecord(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		retryTopic := f.topic + "-retry"
		f.CreateTopic(retryTopic, 1, "cleanup.policy=compact")
		f.sendRecords(
			&kgo.Record{Key: []byte("k"), Value: []byte("first")}, &kgo.Record{Key: []byte("k"), Value: []byte("second")},
			&kgo.Record{Key: []byte("k")}, &kgo.Record{Value: []byte("keyless")}, &kgo.Record{Key: []byte{}, Value: []byte{}})
		var retried recorder[string]
		f.startListener(newTextHandler(func(r *textRecord) error {
			if r.Attempt == 1 {
				return errDownstream
			}
			if _, hasKeyHeader := r.Header("hark_original-key"); hasKeyHeader {
				t.Errorf("%v has the header hark_original-key", r)
			}
			retried.add(fmt.Sprintf("key=%q null=%t value=%q tombstone=%t", r.Key, r.Key == nil, r.Value, r.Tombstone))
			return nil
		}), listener.RetryTopics(time.Millisecond))

		kafkatest.WaitUntil(t, "five retries", func() bool { return len(retried.snapshot()) == 5 })
		assertSameItems(t, retried.snapshot(),
			`key="k" null=false value="first" tombstone=false`, `key="k" null=false value="second" tombstone=false`,
			`key="k" null=false value="" tombstone=true`, `key="" null=true value="keyless" tombstone=false`,
			`key="" null=false value="" tombstone=false`)
		keys := map[string]bool{}
		for _, record := range f.Read(retryTopic, 5) {
			keys[string(record.Key)] = true
			if record.Value == nil {
				t.Errorf("the retry at offset %d is a tombstone", record.Offset)
			}
		}
		if len(keys) != 5 {
			t.Errorf("5 retries have %d distinct keys", len(keys))
		}
	})
}

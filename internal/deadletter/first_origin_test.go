package deadletter

import (
	"testing"
	"time"

	"github.com/hark-go/hark/internal/record"
)

func TestFindFirstOrigin(t *testing.T) {
	first := Origin{Topic: "orders", TopicID: [16]byte{0: 1, 15: 0xff}, Partition: 2, Offset: 7, Timestamp: time.UnixMilli(1_700_000_000_000)}
	second := Origin{Topic: "orders", TopicID: first.TopicID, Partition: 2, Offset: 50, Timestamp: time.UnixMilli(1_700_000_009_000)}
	content := DeadLetter{Key: []byte("key"), Value: []byte("value")}
	replayHeaders := AddReplayHeader(content, first)
	const stored = "1 orders 010000000000000000000000000000ff 2 7 1700000000000 3327521766"
	if actual := string(replayHeaders[0].Value); actual != stored {
		t.Errorf("header %s is %q, expected %q", ReplayHeader, actual, stored)
	}
	content.Headers = replayHeaders

	for _, test := range []struct {
		name, topic, value string
		headers            []Header
		expectedOffset     int64
	}{
		{"source record", "orders", "value", nil, 99},
		{"retry", "orders-retry-500", "value", AddRetryOrigin(nil, first), 7},
		{"retry headers on another topic", "invoices-retry", "value", AddRetryOrigin(nil, first), 99},
		{"dead letter", "orders-dlt", "value", AddRetryOrigin(nil, first), 99},
		{"replay", "orders", "value", replayHeaders, 7},
		{"second replay", "orders", "value", AddReplayHeader(content, second), 7},
		{"retry of a replay", "orders-retry", "value", AddRetryOrigin(replayHeaders, second), 7},
		{"replay header on another topic", "invoices", "value", replayHeaders, 99},
		{"replay header on another value", "orders", "other", replayHeaders, 99},
		{"malformed replay header", "orders", "value", []Header{{ReplayHeader, []byte("1 orders")}}, 99},
	} {
		r := record.Raw{Topic: test.topic, Offset: 99, Key: content.Key, Value: []byte(test.value), Headers: test.headers}
		actual := FindFirstOrigin(&r, [16]byte{9})
		if actual.Offset != test.expectedOffset || actual.Offset == first.Offset && actual != first {
			t.Errorf("%s: origin is %+v, expected offset %d", test.name, actual, test.expectedOffset)
		}
	}
}

package delay

import (
	"encoding/hex"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

// newFullEntry returns an entry in which every field but Tombstone is set.
func newFullEntry() *source.DelayEntry {
	return &source.DelayEntry{
		Record: record.Raw{
			Topic: "orders-retry", Partition: 3, Offset: 1 << 40, Key: []byte("key"), Value: []byte("value"),
			Headers:   []record.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}, {Key: "", Value: []byte{}}},
			Timestamp: time.UnixMilli(1_700_000_000_001), LogAppendTime: true, DeliveryCount: 4, Attempt: 5,
		},
		DelayState: source.DelayState{
			SourceTopic: "orders", TopicID: [16]byte{1, 15: 16}, Generation: 6, Due: time.UnixMilli(1_700_000_060_000), Reason: source.Retrying, Tenant: 1<<63 + 7,
			Progress: record.Progress{FailureCount: 8, ExemptCount: 9, ReleaseCount: 10, CrashCount: 11, DeliveryLimit: 12, FirstFailedAt: 1_700_000_000_000_000_013},
		},
	}
}

func TestFullEntryCoversEveryField(t *testing.T) {
	var checkFields func(reflect.Value)
	checkFields = func(value reflect.Value) {
		for i := range value.NumField() {
			switch name, field := value.Type().Field(i).Name, value.Field(i); {
			case name == "Record" || name == "DelayState" || name == "Progress":
				checkFields(field)
			case field.IsZero() && name != "Tombstone":
				t.Errorf("%s is not set: store it in the entry format, and set it in newFullEntry", name)
			}
		}
	}
	checkFields(reflect.ValueOf(*newFullEntry()))
}

func TestVersion1MatchesGoldenFile(t *testing.T) {
	now, topic := time.UnixMilli(1_700_000_030_000), Topic{TopicName("billing", "orders"), 12}
	full, null, empty := newFullEntry(), newFullEntry(), newFullEntry()
	null.Record.Key, null.Record.Value, null.Record.Headers, null.Record.Tombstone, null.Reason = nil, nil, nil, true, source.Scheduled
	empty.Record.Key, empty.Record.Value, empty.Record.Offset = []byte{}, []byte{}, 0
	entries := []*source.DelayEntry{full, null, empty}
	var messages []record.Message
	for _, entry := range entries {
		messages = append(messages, topic.BuildEntryMessage(entry, now))
	}
	queue := record.TopicPartition{Topic: topic.Name, Partition: *messages[0].Partition}
	messages = append(messages,
		(&StoredEntry{DelayEntry: *full, QueuePartition: queue}).BuildRunNow(now),
		controlWrite{queue, messageKey{newEntryID(full), overrideKey}, &hold{}, defaultLeaseDuration}.buildMessage(now),
		controlWrite{queue: queue}.buildMessage(now))

	var actual strings.Builder
	for _, m := range messages {
		fmt.Fprintf(&actual, "%s %d %x %x\n", m.Topic, *m.Partition, m.Key, m.Value)
	}
	expected, err := os.ReadFile("testdata/version1.txt")
	if err != nil || actual.String() != string(expected) {
		t.Fatalf("%v; the messages differ from the golden file:\n%s", err, &actual)
	}
	for i, line := range strings.Split(string(expected), "\n")[:len(entries)] {
		fields := strings.Fields(line)
		key, _ := hex.DecodeString(fields[2]) // DecodeEntry fails if they are invalid
		value, _ := hex.DecodeString(fields[3])
		if decoded, err := DecodeEntry(key, value); err != nil || !reflect.DeepEqual(decoded, entries[i]) {
			t.Errorf("line %d decodes to %+v, %v", i+1, decoded, err)
		}
	}
}

func TestTruncatedEntryIsUnreadable(t *testing.T) {
	m := Topic{"q", 1}.BuildEntryMessage(newFullEntry(), time.Now())
	for size := range len(m.Value) {
		if _, err := DecodeEntry(m.Key, m.Value[:size]); err == nil {
			t.Errorf("the first %d of %d bytes are accepted", size, len(m.Value))
		}
	}
}

func TestDueTimeIsRoundedUp(t *testing.T) {
	entry := newFullEntry()
	entry.Due = time.UnixMilli(5).Add(time.Nanosecond)
	m := Topic{"q", 1}.BuildEntryMessage(entry, time.Now())
	if decoded, err := DecodeEntry(m.Key, m.Value); err != nil || decoded.Due.UnixMilli() != 6 {
		t.Errorf("decoded %+v, %v", decoded, err)
	}
}

func TestTopicNamesAreValidAndDistinct(t *testing.T) {
	long := strings.Repeat("x", 248)
	groups := []string{"a", "a-b", "a b", "a_b", "a.b", "größe/\x00", long + "1", long + "2", strings.Repeat("é", 16000)}
	seen := map[string]bool{}
	for _, group := range groups {
		for _, sourceTopic := range []string{"c", "b-c", "c.d", "c_d", long + "1", long + "2"} {
			name := TopicName(group, sourceTopic)
			collisionName := strings.ReplaceAll(name, ".", "_") // Kafka refuses names that differ only so
			if err := topicname.Validate(name); err != nil || seen[collisionName] {
				t.Errorf("%q is invalid or repeated: %v", name, err)
			}
			seen[collisionName] = true
			for _, other := range groups {
				if IsQueueTopic(other, name) != (other == group) {
					t.Errorf("IsQueueTopic(%.20q, %q) is wrong", other, name)
				}
			}
		}
	}
}

func TestNodeFitsItsSizeClass(t *testing.T) {
	if size := unsafe.Sizeof(node{}); size > 96 {
		t.Errorf("a node has %d bytes", size)
	}
}

package control

import (
	"reflect"
	"strings"
	"testing"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

// These values are stored, so they must not change.
func TestGoldenMessages(t *testing.T) {
	position := record.Position{Topic: "orders", Partition: 1, Offset: 42}
	for value, message := range map[string]Message{
		`{"format":1,"type":"report","id":"m","host":"h","records":[{"topic":"orders","partition":1,"offset":42,"ageMs":31000,"attempts":7,"state":"retrying","stuck":true}]}`: {
			Format: 1, Type: TypeReport, ID: "m", Host: "h", Records: []ReportedRecord{{position, 31000, 7, source.RecordRetrying, true}},
		},
		`{"format":1,"type":"report","id":"m"}`:                                                     {Format: 1, Type: TypeReport, ID: "m"},
		`{"format":1,"type":"skip","id":"r","record":{"topic":"orders","partition":1,"offset":42}}`: {Format: 1, Type: TypeSkip, ID: "r", Record: &position},
		`{"format":1,"type":"result","id":"r","outcome":"dead-lettered"}`:                           {Format: 1, Type: TypeResult, ID: "r", Outcome: source.SkipDeadLettered},
	} {
		if actual := string(encodeMessage(message)); actual != value {
			t.Errorf("encoded %s, expected %s", actual, value)
		}
		if actual, ok := decodeMessage([]byte(value)); !ok || !reflect.DeepEqual(actual, message) {
			t.Errorf("decoded %+v from %s", actual, value)
		}
	}
}

func TestUnknownMessagesAreIgnored(t *testing.T) {
	for _, value := range []string{``, `null`, `text`, `{"format":2,"type":"report","id":"m"}`, `{"format":1,"type":"skip","id":"r"}`, `{"format":1,"type":"report"}`} {
		if message, ok := decodeMessage([]byte(value)); ok {
			t.Errorf("decoded %+v from %s", message, value)
		}
	}
}

func TestTopicNames(t *testing.T) {
	if actual := NameTopic("ledger"); actual != "_hark-control-ledger-fe14010b" {
		t.Errorf("the topic of group ledger is %s", actual)
	}
	long := strings.Repeat("g", 300)
	for _, groups := range [][2]string{{"a:b", "a/b"}, {long + "1", long + "2"}} {
		if first := NameTopic(groups[0]); first == NameTopic(groups[1]) || topicname.Validate(first) != nil {
			t.Errorf("the topic name %s is invalid or shared", first)
		}
	}
}

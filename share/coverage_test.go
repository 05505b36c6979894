package share_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/hark-go/hark/listener"
)

func TestMetadataWithZeroTopicIDs(t *testing.T) {
	r := newFixture(t, 2)
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Metadata.Int16(), 9) // the last without topic IDs
	r.options = append(r.options, kgo.MaxVersions(versions))
	other := r.NewTopic(1)
	r.cfg.Topics = append(r.cfg.Topics, other)
	r.FillTopic(r.topic, 100)
	r.Produce(&kgo.Record{Topic: other, Value: []byte("other")})
	var handled valueCounter
	r.runMember(listener.Func[string](func(_ context.Context, r *record) error {
		handled.addValue(r.Topic + r.Value)
		return nil
	}))
	handled.waitForCount(t, 101)
	if handled.countOf(other+"other") != 1 {
		t.Error("the record of the second topic has the wrong topic name")
	}
}

// stubAssignment makes the coordinator give assignment to every member.
func (r *fixture) stubAssignment(assignment ...kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition) {
	r.Fake.ControlKey(kmsg.ShareGroupHeartbeat.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.Fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.ShareGroupHeartbeatResponse)
		resp.MemberEpoch, resp.HeartbeatIntervalMillis = 1, 1000
		resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{TopicPartitions: assignment}
		return resp, nil, true
	})
}

func TestAssignmentWithAZeroTopicIDIsAProblem(t *testing.T) {
	r := newFakeFixture(t, 1)
	r.stubAssignment(kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{Partitions: []int32{0}})
	r.runMember(new(valueCounter).newHandler()).waitForProblemText(listener.PartitionStalled, "need topic IDs")
}

func TestPartitionThatNoMemberIsAssignedIsAProblem(t *testing.T) {
	r := newFakeFixture(t, 1)
	r.stubAssignment()
	r.Fake.ControlKey(kmsg.ShareGroupDescribe.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.Fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.ShareGroupDescribeResponse)
		resp.Groups = []kmsg.ShareGroupDescribeResponseGroup{{GroupID: r.cfg.Group, Members: make([]kmsg.ShareGroupDescribeResponseGroupMember, 1)}}
		return resp, nil, true
	})
	r.runMember(new(valueCounter).newHandler()).waitForProblemText(listener.PartitionUnassigned, r.topic)
}

func TestLogsAndErrorsHoldNoRecordData(t *testing.T) {
	const secret = "s3cret"
	r := newFixture(t, 1)
	network := r.injectNetwork()
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	r.Produce(&kgo.Record{Topic: r.topic, Key: []byte(secret), Value: []byte(secret), Headers: []kgo.RecordHeader{{Key: "token", Value: []byte(secret)}}})
	var hasDisconnected atomic.Bool // Kafka 4.1 does not count that delivery
	m := r.runMember(listener.Func[string](func(ctx context.Context, _ *record) error {
		if !hasDisconnected.Swap(true) {
			network.CloseConnections()
			<-ctx.Done()
		}
		return errors.New("refused")
	}), shortBackoff)
	m.waitForEvent(listener.LockLost)
	deadLetter := m.waitForEvent(listener.DeadLettered)
	m.stopAndWait()
	text := fmt.Sprint(deadLetter.Err, m.waitForEvent(listener.LockLost).Err)
	for _, entry := range m.logs.All() {
		text += fmt.Sprintln(entry.Message, entry.ContextMap())
	}
	if strings.Contains(text, secret) || strings.Contains(text, strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")) {
		t.Errorf("record data in:\n%s", text)
	}
}

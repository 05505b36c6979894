package delay

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
)

// assertPutFails checks that Put fails with target, and that a problem with each of texts was raised first.
func (m *testMember) assertPutFails(f *fixture, target error, texts ...string) {
	m.t.Helper()
	err := m.tryPut(f.newEntry(99, 0))
	problems := m.joinProblems(monitor.DelayQueueFailing)
	if !errors.Is(err, target) || problems == nil || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(problems.Error(), text) }) {
		m.t.Fatalf("Put: %v; problems: %v; expected %v and %q", err, problems, target, texts)
	}
}

// waitForRecovery waits until the problems are cleared, and an entry goes through the queue.
func (m *testMember) waitForRecovery(f *fixture, offset int64) {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "a Put to succeed", func() bool { return m.tryPut(f.newEntry(offset, 0)) == nil })
	entry := m.receiveEntry()
	if m.acceptEntry(entry); entry.Record.Offset != offset {
		m.t.Fatalf("received offset %d, whose Put had failed", entry.Record.Offset)
	}
}

func TestMissingGrantFailsPutsUntilItIsGranted(t *testing.T) {
	t.Parallel()
	topicOperations := []kmsg.ACLOperation{kmsg.ACLOperationCreate, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribeConfigs}
	for i, missing := range append(slices.Clone(topicOperations), kmsg.ACLOperationUnknown) { // the last stands for Read on the group
		t.Run(missing.String(), func(t *testing.T) {
			t.Parallel()
			c := kafkatest.NewSecure(t)
			f := newFixture(t, c.Cluster, []engine.Engine{engine.Franz{}, kafkago.Engine{}}[i%2])
			user, password := c.NewUser()
			f.config.Cluster.Options = []kgo.Opt{kgo.SeedBrokers(c.SecureBrokers...), kgo.DialTLSConfig(c.TLS), kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism())}
			c.GrantACLs(user, kmsg.ACLResourceTypeTopic, TopicPrefix(f.group), slices.DeleteFunc(slices.Clone(topicOperations), func(op kmsg.ACLOperation) bool { return op == missing })...)
			groupOperation := kmsg.ACLOperationRead
			if missing == kmsg.ACLOperationUnknown {
				groupOperation = kmsg.ACLOperationDescribe
			}
			c.GrantACLs(user, kmsg.ACLResourceTypeGroup, GroupID(f.group), groupOperation)

			m := f.openMember()
			for range 100 {
				m.assertPutFails(f, record.ErrAuthorization, TopicPrefix(f.group), GroupID(f.group))
			}
			if missing == kmsg.ACLOperationUnknown {
				if f.TopicExists(f.queueTopic) {
					t.Error("a topic was created that the group cannot read")
				}
				c.GrantACLs(user, kmsg.ACLResourceTypeGroup, GroupID(f.group), kmsg.ACLOperationRead)
			} else {
				c.GrantACLs(user, kmsg.ACLResourceTypeTopic, TopicPrefix(f.group), missing)
			}
			kafkatest.WaitUntil(t, "the problem to clear", func() bool { return m.joinProblems(monitor.DelayQueueFailing) == nil })
			m.waitForRecovery(f, 1)
		})
	}
}

func TestRevokedWriteGrantFailsPutsAndKeepsDeletions(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	f := newFixture(t, c.Cluster, engine.Franz{})
	user, password := c.NewUser()
	f.config.Cluster.Options = []kgo.Opt{kgo.SeedBrokers(c.SecureBrokers...), kgo.DialTLSConfig(c.TLS), kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism())}
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, TopicPrefix(f.group), kmsg.ACLOperationCreate, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribeConfigs)
	c.GrantACLs(user, kmsg.ACLResourceTypeGroup, GroupID(f.group), kmsg.ACLOperationRead)
	m := f.openMember()
	m.putEntries(f.newEntry(1, 0))
	running := m.receiveEntry()

	req := kmsg.NewPtrDeleteACLsRequest()
	req.Filters = []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Principal: new("User:" + user), Operation: kmsg.ACLOperationWrite, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}
	if _, err := req.RequestWith(t.Context(), c.Client); err != nil {
		t.Fatal(err)
	}
	kafkatest.WaitUntil(t, "a Put to fail", func() bool { return m.tryPut(f.newEntry(2, time.Hour)) != nil })
	m.assertPutFails(f, record.ErrAuthorization, TopicPrefix(f.group))
	running.settleEntry(ack.Accept)
	m.waitForLoaded(0)

	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, TopicPrefix(f.group), kmsg.ACLOperationWrite)
	if err := running.claim.Confirm(t.Context(), running.index); err != nil {
		t.Fatal(err)
	}
	m.waitForRecovery(f, 3)
}

func TestTopicThatDeletesRecordsIsReadButNotWritten(t *testing.T) {
	t.Parallel()
	f := newFixture(t, kafkatest.New(t), engine.Franz{})
	f.CreateTopic(f.queueTopic, 2, "cleanup.policy=compact,delete")
	f.produceMessage(Topic{f.queueTopic, 2}.BuildEntryMessage(f.newEntry(1, 0), time.Now()))
	m := f.openMember()
	m.assertPutFails(f, record.ErrConfig, "cleanup.policy=compact,delete")
	m.acceptEntry(m.receiveEntry())
	f.SetTopicConfig(f.queueTopic, "cleanup.policy=compact")
	m.waitForRecovery(f, 2)
}

func TestDeletedTopicIsReportedAndCreatedAgain(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		m := f.openMember()
		m.putEntries(f.newEntry(1, time.Hour), f.newEntry(2, 0))
		running := m.receiveEntry()
		kafkatest.WaitUntil(t, "two entries", func() bool { return m.Status().PendingCount == 2 })
		f.DeleteTopic(f.queueTopic)
		kafkatest.WaitUntil(t, "a problem", func() bool {
			problems := m.joinProblems(monitor.DelayQueueFailing)
			return problems != nil && strings.Contains(problems.Error(), "deleted with 2 pending entries")
		})
		m.acceptEntry(running)
		if status := m.Status(); status.IsActive || status.PendingCount != 0 || f.TopicExists(f.queueTopic) {
			t.Errorf("Status() = %+v, or the topic was created with no need", status)
		}
		m.waitForRecovery(f, 3)
	})
}

func TestRecreatedTopicIsReadFromItsStart(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		m := f.openMember()
		m.putEntries(f.newEntry(1, time.Hour))
		m.waitForLoaded(minPartitionCount)
		f.DeleteTopic(f.queueTopic)
		topic, err := EnsureTopic(t.Context(), f.Client, f.group, f.sourceTopic)
		if err != nil {
			t.Fatal(err)
		}
		f.produceMessage(topic.BuildEntryMessage(f.newEntry(1, 0), time.Now()))
		m.acceptEntry(m.receiveEntry())
		m.waitForRecovery(f, 2)
	})
}

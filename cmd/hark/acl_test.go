package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafkatest"
)

// writeSecureProperties returns the path of a client.properties file for user.
func writeSecureProperties(t *testing.T, secure *kafkatest.SecureCluster, user, password string) string {
	properties := filepath.Join(t.TempDir(), "client.properties")
	if err := os.WriteFile(properties, fmt.Appendf(nil, `security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="%s" password="%s";
ssl.truststore.type=PEM
ssl.truststore.location=%s
`, user, password, secure.CAFile), 0o600); err != nil {
		t.Fatal(err)
	}
	return properties
}

// The grants are those of docs/operations.md, each added when a command needs it.
func TestDocumentedACLsAreSufficient(t *testing.T) {
	t.Parallel()
	secure := kafkatest.NewSecure(t)
	f := deadLetterFixture{fixture: fixture{Cluster: secure.Cluster, t: t}}
	f.topic, f.deadLetterTopic, f.journal = f.NewTopic(2), f.NewTopic(1), f.Name()
	f.writeDeadLetters(time.Now(), f.buildDeadLetter("a", "g", "x"))
	shareGroup, consumerGroup := f.NewGroup(), f.NewGroup()
	f.commitOffset(consumerGroup, f.topic, 0, 0)
	f.FillTopic(f.topic, 2)
	stop := f.startListener("share", shareGroup, f.topic, acceptRecord)
	f.waitForZeroLag("share", shareGroup, f.topic)
	stop()

	user, password := secure.NewUser()
	f.connectionArgs = []string{"--config", writeSecureProperties(t, secure, user, password), "--brokers", secure.SecureBrokers[0]}
	grantOnTopic := func(name string, ops ...kmsg.ACLOperation) {
		secure.GrantACLs(user, kmsg.ACLResourceTypeTopic, name, ops...)
	}
	grantOnGroup := func(name string, ops ...kmsg.ACLOperation) {
		secure.GrantACLs(user, kmsg.ACLResourceTypeGroup, name, ops...)
	}

	f.assertFailure("you may not describe it", "groups", "describe", consumerGroup)
	grantOnGroup(consumerGroup, kmsg.ACLOperationDescribe)
	grantOnGroup(shareGroup, kmsg.ACLOperationDescribe)
	grantOnTopic(f.topic, kmsg.ACLOperationDescribe)
	assertContains(t, f.requireSuccess("groups"), consumerGroup+" consumer Empty 0 1 "+f.topic, shareGroup+" share Empty 0")
	f.assertFailure("not authorized", "groups", "describe", shareGroup)
	grantOnGroup(shareGroup, kmsg.ACLOperationDescribeConfigs)
	f.requireSuccess("groups", "describe", shareGroup)
	f.assertFailure("not authorized", "groups", "config", shareGroup, "share.isolation.level=read_committed")
	grantOnGroup(shareGroup, kmsg.ACLOperationAlterConfigs)
	f.requireSuccess("groups", "config", shareGroup, "share.isolation.level=read_committed")

	f.assertFailure("not authorized", "dlt", "list", f.deadLetterTopic)
	grantOnTopic(f.deadLetterTopic, kmsg.ACLOperationRead)
	assertContains(t, f.requireSuccess("dlt", "list", f.deadLetterTopic), "1 dead letter.")
	f.assertFailure("grant Read, Write and Create", f.buildReplayArgs()...)
	grantOnTopic(f.journal, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate)
	t.Cleanup(func() { f.DeleteTopic(f.journal) })
	f.assertFailure("grant Write", f.buildReplayArgs()...)
	f.withStdin("x").assertFailure("not authorized", "produce", f.topic)
	grantOnTopic(f.topic, kmsg.ACLOperationWrite)
	assertContains(t, f.requireSuccess(f.buildReplayArgs()...), "Resuming", "Replayed 1 letter")
	f.withStdin("x").requireSuccess("produce", f.topic)

	f.assertFailure("not authorized", "tail", f.topic, "--from", "earliest")
	grantOnTopic(f.topic, kmsg.ACLOperationRead)
	f.requireSuccess("tail", f.topic, "--from", "earliest", "-n", "1")
	for _, group := range []string{consumerGroup, shareGroup} {
		if group == shareGroup && !f.IsVersionAtLeast("4.2") {
			continue
		}
		f.assertFailure("not authorized", "groups", "reset", group, "--to", "latest", "--yes")
		grantOnGroup(group, kmsg.ACLOperationRead)
		f.requireSuccess("groups", "reset", group, "--to", "latest", "--yes")
	}
}

// newRestrictedFixture returns a group whose listener has only the ACLs of a consumer
// that writes dead letters, and the name of its user.
func newRestrictedFixture(t *testing.T) (groupFixture, *kafkatest.SecureCluster, string) {
	t.Parallel()
	secure := kafkatest.NewSecure(t)
	f := newGroupFixture(fixture{Cluster: secure.Cluster, t: t}, "consumer")
	user, password := secure.NewUser()
	cluster, err := factory.ConfigFromFile(writeSecureProperties(t, secure, user, password))
	f.requireNoError(err)
	cluster.Brokers, cluster.Logger = secure.SecureBrokers, zap.NewNop()
	f.cluster = cluster
	secure.GrantACLs(user, kmsg.ACLResourceTypeGroup, f.group, kmsg.ACLOperationRead)
	secure.GrantACLs(user, kmsg.ACLResourceTypeTopic, f.topic, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate)
	return f, secure, user
}

func TestMemberWithoutACLsOnInternalTopics(t *testing.T) {
	f, secure, user := newRestrictedFixture(t)
	core, logs := observer.New(zap.InfoLevel)
	f.cluster.Logger = zap.New(core)
	f.Produce(kafkatest.NewRecords(f.topic, "a", "bad")...)
	container, _ := f.startMember(failBadRecord, fastStuckDetection)
	kafkatest.WaitUntil(t, "the denial in the log", func() bool { return logs.FilterMessageSnippet("cannot reach this member").Len() == 1 })
	if oldest := container.Status().Oldest; oldest == nil || !oldest.IsStuck {
		t.Errorf("the oldest record is %+v", oldest)
	}
	f.waitForOutput(f.topic+"/0@1", "groups", "describe", f.group)
	f.assertFailure("has Read and Write on the topic", "groups", "skip", f.group, f.topic+"/0@1", "--wait", "1s")

	secure.GrantACLs(user, kmsg.ACLResourceTypeTopic, "_hark-control-"+f.group, kmsg.ACLOperationRead, kmsg.ACLOperationWrite)
	f.requireSuccess("groups", "skip", f.group, f.topic+"/0@1")
	f.commitOffset(f.NewGroup(), f.topic, 0, 0)
	f.assertFailure("grant them Read and Write on the topic prefix", f.buildReplayArgs("--wait", "2s")...)
	f.assertQueuedValues()
}

func TestDocumentedACLsAreSufficientForTheDelayQueue(t *testing.T) {
	t.Parallel()
	secure := kafkatest.NewSecure(t)
	f := newGroupFixture(fixture{Cluster: secure.Cluster, t: t}, "consumer")
	letters := deadLetterFixture{f.fixture, f.topic, f.topic + "-dlt", f.topic + "-dlt-journal"}
	f.CreateTopic(letters.deadLetterTopic, 1)
	letters.writeDeadLetters(time.Now(), letters.buildDeadLetter("a", f.group, "x"))
	f.commitOffset(f.group, f.topic, 0, 0)
	otherGroup := f.NewGroup()
	f.commitOffset(otherGroup, f.topic, 0, 0)
	user, password := secure.NewUser()
	f.connectionArgs = []string{"--config", writeSecureProperties(t, secure, user, password), "--brokers", secure.SecureBrokers[0]}
	secure.GrantACLs(user, kmsg.ACLResourceTypeTopic, f.topic, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate)

	f.assertFailure("you may not describe group", f.buildReplayArgs()...)
	secure.GrantACLs(user, kmsg.ACLResourceTypeGroup, f.group, kmsg.ACLOperationDescribe)
	secure.GrantACLs(user, kmsg.ACLResourceTypeGroup, otherGroup, kmsg.ACLOperationDescribe)
	f.assertFailure("on the topic prefix", f.buildReplayArgs()...)
	secure.GrantACLs(user, kmsg.ACLResourceTypeTopic, delay.TopicPrefix(f.group), kmsg.ACLOperationCreate, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribeConfigs)
	assertContains(t, f.requireSuccess(f.buildReplayArgs()...), "through its delay queue")
	f.assertFailure("grant Read on the topic prefix", "delayed", "list", f.group)
	secure.GrantACLs(user, kmsg.ACLResourceTypeTopic, delay.TopicPrefix(f.group), kmsg.ACLOperationRead)
	assertContains(t, f.requireSuccess("delayed", "cancel", f.group, "--yes"), "Cancelled 1 delayed record.")
	if count := f.CountRecords(f.topic); count > 0 {
		t.Errorf("the source topic has %d records", count)
	}
}

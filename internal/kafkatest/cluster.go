// Package kafkatest gives a test a Kafka cluster: a new embedded one, or the brokers in
// HARK_TEST_BROKERS when that is set.
//
//	c := kafkatest.New(t)
//	topic, group := c.NewTopic(3), c.NewGroup()
//	c.FillTopic(topic, 100)
//	// Run a consumer of topic in group against c.Brokers.
//	c.WaitCommitted(group, topic)
//
// Methods fail the test instead of returning errors, so call them from the test's goroutine.
// Everything is cleaned up when the test ends.
package kafkatest

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
)

const brokersVariable = "HARK_TEST_BROKERS"

// Cluster is one test's view of a cluster. It has the fields and methods of its parts, each of
// which has one job and never changes.
type Cluster struct {
	*connection
	versionProbe
	topicAdmin
	configAdmin
	recordClient
	groupObserver
	toolRunner
}

// New returns the brokers in HARK_TEST_BROKERS, or else three embedded brokers with opts.
func New(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	if os.Getenv(brokersVariable) != "" {
		return NewReal(t)
	}
	return NewFake(t, opts...)
}

// NewFake returns three embedded brokers, for tests that inject faults. It skips the test when
// HARK_TEST_BROKERS is set, since that run would only repeat the default one.
func NewFake(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	if os.Getenv(brokersVariable) != "" {
		t.Skip("needs the embedded broker: unset " + brokersVariable)
	}
	fake, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(3),
		kfake.GroupMinSessionTimeout(500 * time.Millisecond),
		kfake.BrokerConfigs(map[string]string{
			"group.consumer.heartbeat.interval.ms": "100",
			"group.share.heartbeat.interval.ms":    "100",
			"share.record.lock.sweep.interval.ms":  "50",
		}),
	}, opts...)...)
	if err != nil {
		t.Fatalf("start the embedded broker: %v", err)
	}
	t.Cleanup(fake.Close)
	delayLeaveDuringSync(fake)
	return newCluster(t, fake.ListenAddrs(), fake)
}

// NewReal returns the brokers in HARK_TEST_BROKERS, and skips the test when there are none.
func NewReal(t testing.TB) *Cluster {
	t.Helper()
	brokers := os.Getenv(brokersVariable)
	if brokers == "" {
		t.Skip("needs Apache Kafka: set " + brokersVariable + " (see CONTRIBUTING.md)")
	}
	c := newCluster(t, strings.Split(brokers, ","), nil)
	c.requireNoError(c.Client.Ping(c.newContext()), "reach "+brokersVariable+"="+brokers)
	return c
}

func newCluster(t testing.TB, brokers []string, fake *kfake.Cluster) *Cluster {
	t.Helper()
	conn := &connection{Brokers: brokers, Fake: fake, t: t}
	conn.Client = conn.NewClient()
	conn.Admin = kadm.NewClient(conn.Client)
	versions, topics := versionProbe{conn}, topicAdmin{conn}
	return &Cluster{conn, versions, topics, configAdmin{conn, versions}, recordClient{conn, topics}, groupObserver{conn, topics}, toolRunner{conn}}
}

// Package engine defines what a Kafka client library supplies to package consumer:
// group membership, and connections that carry fetches and commits. Positions,
// completion tracking and backpressure are implemented once, in package consumer.
package engine

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Engine is the value with which a user selects a Kafka client library. It has a
// single method, so that a public type that implements it shows no more than that.
type Engine interface {
	// InternalDriver returns the implementation. It does no I/O.
	InternalDriver() Driver
}

// Driver is the implementation of an [Engine].
type Driver interface {
	// Check returns an error for settings of cluster and group that the engine does not
	// support. It does no I/O.
	Check(cluster Cluster, group Group) error

	// Connect returns once a broker has responded, or within about 10 seconds with an
	// error that wraps a sentinel of package listener. With a nil owner the connection
	// joins no group.
	Connect(ctx context.Context, cluster Cluster, group Group, owner RebalanceListener) (Conn, error)

	// Publisher writes to cluster, which has passed Check.
	Publisher(cluster Cluster) source.Publisher
}

// Cluster is the connection configuration.
type Cluster struct {
	Options          []kgo.Opt // addresses, client ID, TLS and SASL
	HasCustomOptions bool      // the user gave some of Options as franz-go options
	Logger           *zap.Logger
	Sockets          *kafka.SocketPool // for the connections of [Franz]; nil shares none
}

// InspectOptions is [kafka.InspectOptions] for c's options.
func (c Cluster) InspectOptions(read func(*kgo.Client)) error {
	return kafka.InspectOptions(c.Options, read)
}

// Group is the configuration of a group member.
type Group struct {
	ID         string
	InstanceID string
	Balance    Balance

	SessionTimeout    time.Duration
	HeartbeatInterval time.Duration
	RebalanceTimeout  time.Duration
	RefreshInterval   time.Duration // how often a leader checks the other members' topics
}

// Balance is a partition assignment strategy. Empty is the engine's default.
type Balance string

// The assignment strategies.
const (
	Cooperative Balance = "cooperative"
	Range       Balance = "range"
	RoundRobin  Balance = "round-robin"
	ServerSide  Balance = "server-side"
)

// AnyBroker is the broker ID of a request that any broker can serve.
const AnyBroker = kafka.AnyBroker

// Conn is an engine's connection to a cluster.
type Conn interface {
	// Request sends req to a broker at the highest version that both sides support.
	// It begins with WaitForThrottle.
	Request(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error)

	// WaitForThrottle returns nil once broker's last throttle time for req's API
	// key has passed, or else ctx's error. A throttle time has no upper bound, so
	// call it before starting the timeout of a Request.
	WaitForThrottle(ctx context.Context, broker int32, req kmsg.Request) error

	// Subscribe sets the subscription to the topics that exist now, and is called
	// whenever they change. The first call with a topic joins the group. Calls do not
	// overlap.
	Subscribe(topics map[string]Topic)

	// Member returns the identity to commit with: "" and -1 outside a group. It does not
	// change until the Owner has been notified of the partitions that it loses.
	Member() (id string, generation int32)

	// Close leaves the group, unless the member is static, and waits for the
	// connection's goroutines. It does not wait for a pending join, and abandons
	// LeaveGroup when the context of [WithLeaveGracePeriod] is done.
	Close(ctx context.Context) error
}

// Topic is one incarnation of a topic.
type Topic struct {
	ID             [16]byte // zero before Kafka 2.8
	PartitionCount int
}

func (t Topic) hasID() bool { return t.ID != [16]byte{} }

// IsRecreatedAs reports whether the topic was recreated between t and later. A
// change of the ID to or from zero does not show that.
func (t Topic) IsRecreatedAs(later Topic) bool {
	isRecreated, _ := kafka.CompareTopicIDs(t.ID, later.ID)
	return isRecreated
}

// RebalanceListener is notified of changes to a member's assignment. Heartbeats continue during
// its calls.
type RebalanceListener interface {
	// Assigned follows every join, with the partitions gained. It may repeat
	// some that are owned already.
	Assigned(partitions []record.TopicPartition)

	// Revoked returns once the partitions may be assigned to another member.
	Revoked(partitions []record.TopicPartition)

	// Lost reports that every partition may already have another owner.
	Lost()

	// Failed reports why the member is not in the group. The engine keeps retrying.
	Failed(err error)
}

// FlattenPartitions flattens a map from topics to their partitions.
func FlattenPartitions[P int | int32](byTopic map[string][]P) []record.TopicPartition {
	var flattened []record.TopicPartition
	for topic, partitions := range byTopic {
		for _, p := range partitions {
			flattened = append(flattened, record.TopicPartition{Topic: topic, Partition: int32(p)})
		}
	}
	return flattened
}

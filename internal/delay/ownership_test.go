package delay

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
)

const testLeaseDuration = 4 * time.Second

// waitBeyondLease returns once m has delivered a new entry that was due after a lease would have expired.
func (f *fixture) waitBeyondLease(m *testMember) {
	f.t.Helper()
	const markerOffset = 1 << 30
	m.putEntries(f.newEntry(markerOffset, testLeaseDuration*3/2))
	entry := m.receiveEntry()
	if entry.Record.Offset != markerOffset {
		f.t.Fatalf("offset %d is delivered while it runs", entry.Record.Offset)
	}
	m.acceptEntry(entry)
}

func TestRunningEntriesAreNotRepeatedByARebalanceOrAStop(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		const count = 40
		f.config.LeaseDuration = testLeaseDuration
		first := f.openMember()
		var running []receivedEntry
		for offset := range int64(count) {
			first.putEntries(f.newEntry(offset, 0))
		}
		for range count {
			running = append(running, first.receiveEntry())
		}
		second := f.joinMember()
		second.waitForLoaded(minPartitionCount / 2)
		first.waitForLoaded(minPartitionCount / 2)
		first.Stop(t.Context())
		second.waitForLoaded(minPartitionCount)
		f.waitBeyondLease(second)

		for _, entry := range running[1:] {
			entry.settleEntry(ack.Accept)
		}
		running[0].settleEntry(ack.Release)
		if err := first.closeMember(); err != nil || len(first.entries) > 0 {
			t.Fatalf("Close: %v; %d entries were repeated", err, len(first.entries))
		}
		released := second.receiveEntry()
		if released.Record.Offset != running[0].Record.Offset {
			t.Errorf("received offset %d, which was accepted", released.Record.Offset)
		}
		second.acceptEntry(released)
		kafkatest.WaitUntil(t, "an empty topic", func() bool { return f.countLiveKeys() == 0 })
	})
}

func TestLeaseLastsUntilItsHolderIsDisconnected(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		f.config.LeaseDuration = testLeaseDuration
		owner, network := f.joinMember(), kafkatest.NewNetwork(t)
		f.config.Cluster.Options = append(slices.Clone(f.config.Cluster.Options), kgo.Dialer(network.Dial))
		holder := f.openMember()
		holder.Stop(t.Context())
		entry := f.newEntry(1, 0)
		entry.Record.Value, entry.Reason = make([]byte, 100_000), source.Running
		holder.leaseEntry(entry)
		released := holder.leaseEntry(f.newEntry(2, time.Hour))
		f.waitBeyondLease(owner)
		if stored := f.listEntries(); len(stored) != 2 || !stored[0].IsLeased || !stored[1].IsLeased {
			t.Errorf("the topic has %d entries, expected two leases", len(stored))
		}
		if count := len(slices.DeleteFunc(f.Read(f.queueTopic, 0), func(r *kgo.Record) bool { return len(r.Value) < 100_000 })); count != 1 {
			t.Errorf("the payload was written %d times", count)
		}

		released.Settle(0, 1, ack.Release)
		if offset := owner.receiveEntry().Record.Offset; offset != 2 {
			t.Fatalf("received offset %d, expected the released one", offset)
		}
		network.BlackHole()
		defer network.Restore()
		if expired := owner.receiveEntry(); expired.Record.Offset != 1 || expired.Reason != source.Running {
			t.Errorf("received offset %d, %v", expired.Record.Offset, expired.Reason)
		}
	})
}

func TestPutsAndDeletionsOutlastConnectionLoss(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		network := kafkatest.NewNetwork(t)
		f.config.Cluster.Options = append(f.config.Cluster.Options, kgo.Dialer(network.Dial))
		m := f.openMember()
		for offset := range int64(3) {
			m.putEntries(f.newEntry(offset, 0))
			entry := m.receiveEntry()
			network.CloseConnections()
			if m.acceptEntry(entry); entry.Record.Offset != offset {
				t.Fatalf("received offset %d, expected %d", entry.Record.Offset, offset)
			}
		}
		if stored := f.listEntries(); len(stored) > 0 {
			t.Errorf("%d entries remain", len(stored))
		}
	})
}

// joinDiscardingConn discards its writes from the first JoinGroup request of all that share hasSeenJoin.
type joinDiscardingConn struct {
	net.Conn
	hasSeenJoin  *atomic.Bool
	isDiscarding atomic.Bool
}

func (c *joinDiscardingConn) Write(data []byte) (int, error) {
	if len(data) >= 6 && kmsg.Key(binary.BigEndian.Uint16(data[4:])) == kmsg.JoinGroup && !c.hasSeenJoin.Swap(true) {
		c.isDiscarding.Store(true)
	}
	if c.isDiscarding.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func TestBlackHoledJoinTimesOut(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		var hasSeenJoin atomic.Bool
		f.config.Cluster.Options = append(f.config.Cluster.Options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &joinDiscardingConn{Conn: conn, hasSeenJoin: &hasSeenJoin}, nil
		}))
		m := f.openMember()
		m.putEntries(f.newEntry(1, 0))
		m.acceptEntry(m.receiveEntry())
		if !hasSeenJoin.Load() {
			t.Error("no JoinGroup request was discarded")
		}
	})
}

func TestZeroTopicIDsAreTolerated(t *testing.T) {
	t.Parallel()
	f := newFixture(t, kafkatest.New(t), engine.Franz{})
	if _, err := EnsureTopic(t.Context(), f.Client, f.group, f.sourceTopic); err != nil {
		t.Fatal(err)
	}
	f.config.Cluster.Options = append(f.config.Cluster.Options, kgo.Dialer(f.MaskTopicIDs(f.queueTopic).Dial))
	m := f.openMember()
	m.index.schedule.cacheLimit = 4
	m.putEntries(f.newEntry(1, 0))
	m.acceptEntry(m.receiveEntry())
}

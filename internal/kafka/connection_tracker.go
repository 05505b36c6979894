package kafka

import (
	"context"
	"net"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// minUnresponsiveTime distinguishes an unresponsive connection from a caller's short
// timeout.
const minUnresponsiveTime = 3 * time.Second

// CloseUnresponsiveConnections makes a client close its other unresponsive connections when one read
// times out. kgo keeps several connections to each broker, and a network fault that
// drops all their packets would otherwise cost one timeout for each, in sequence.
//
// Do not use it for share group members: closing a connection releases its locks.
func CloseUnresponsiveConnections() kgo.Opt {
	return kgo.WithHooks(&connectionTracker{connections: map[net.Conn]connectionInfo{}, lastResponseAt: map[int32]time.Time{}})
}

// connectionTracker is a hook of one client. mu guards the other fields.
type connectionTracker struct {
	mu             sync.Mutex
	connections    map[net.Conn]connectionInfo
	lastResponseAt map[int32]time.Time // by broker ID
}

type connectionInfo struct {
	broker   int32
	openedAt time.Time
}

// canTrack reports whether conn can be a map key, which a custom dialer's may not.
func canTrack(conn net.Conn) bool { return conn != nil && reflect.ValueOf(conn).Comparable() }

func (w *connectionTracker) OnBrokerConnect(b kgo.BrokerMetadata, _ time.Duration, conn net.Conn, err error) {
	if err == nil && canTrack(conn) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.connections[conn] = connectionInfo{b.NodeID, time.Now()}
	}
}

func (w *connectionTracker) OnBrokerDisconnect(_ kgo.BrokerMetadata, conn net.Conn) {
	if canTrack(conn) {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.connections, conn)
	}
}

func (w *connectionTracker) OnBrokerRead(b kgo.BrokerMetadata, _ int16, bytes int, _, readTime time.Duration, err error) {
	switch {
	case err == nil:
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lastResponseAt[b.NodeID] = time.Now()
	case bytes == 0 && readTime >= minUnresponsiveTime && IsAny(err, os.ErrDeadlineExceeded, context.DeadlineExceeded):
		for _, conn := range w.removeUnresponsive(b.NodeID, time.Now().Add(-readTime)) {
			conn.Close()
		}
	}
}

// removeUnresponsive removes and returns the connections opened before since that
// lead to broker, or to another broker with no response since then.
func (w *connectionTracker) removeUnresponsive(broker int32, since time.Time) (unresponsive []net.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for conn, l := range w.connections {
		if l.openedAt.Before(since) && (l.broker == broker || w.lastResponseAt[l.broker].Before(since)) {
			unresponsive = append(unresponsive, conn)
			delete(w.connections, conn)
		}
	}
	return unresponsive
}

package delay

import (
	"hash/maphash"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const (
	// garbageDelay leaves a tombstone to the writer of the next generation, which sends it in any case.
	garbageDelay = 2 * time.Second

	// garbageRetryInterval is the time between tombstones for a key that is still in the log.
	garbageRetryInterval = 10 * time.Second

	maxGarbageVisits = 4096
)

// message is a parsed record of a queue topic. It points into that record.
type message struct {
	rawKey, value []byte // a nil value is a tombstone
	key           messageKey
	err           error // why it cannot be read; key is zero if that is the cause

	offset        int64
	appendTime    int64 // in Unix milliseconds; zero without LogAppendTime
	batchPosition uint32
	batchBytes    int32

	clock  clockType
	due    int64
	tenant uint64
	reason source.DelayReason
}

func parseMessage(r *record.Raw) message {
	m := message{rawKey: r.Key, value: r.Value, offset: r.Offset}
	if r.LogAppendTime {
		m.appendTime = r.Timestamp.UnixMilli()
	}
	m.key, m.err = decodeKey(r.Key)
	if m.err != nil || r.Value == nil {
		return m
	}
	var due dueTime
	if m.key.keyType == overrideKey {
		due, m.err = readDueTime(&kbin.Reader{Src: r.Value})
	} else {
		var entry source.DelayEntry
		due, m.err = decodeEntry(&entry, m.key.entryID, r.Value, true)
		m.tenant, m.reason = entry.Tenant, entry.Reason
	}
	m.clock, m.due = due.clock, due.resolveDue(r)
	return m
}

// node is the index's record of a live entry. It takes 96 bytes, a size class of the
// allocator. An entry that is written again gets a new node.
type node struct {
	id     entryID
	offset int64 // in the queue partition
	tenant uint64

	// These two size a fetch of the payload: compaction makes them overestimates.
	batchPosition uint32 // the bytes that were read before its batch, modulo 2^32
	batchBytes    int32
	valueBytes    int32

	heapIndex int32
	due       int64 // in Unix milliseconds, on the broker's clock
	partition *partition
	links     links[node]

	clock        clockType
	state        nodeState
	payloadState payloadState
	reason       source.DelayReason
	hasOverride  bool // the log has an override with its ID
}

// nodeObserver follows the changes of an [entryTable].
type nodeObserver interface {
	addNode(n *node, entry *message, now time.Time)
	moveNode(n *node, clock clockType, due int64)
	dropNode(n *node)
}

var keySeed = maphash.MakeSeed()

// entryTable reduces the log of one queue partition to its live entries. It does no I/O.
type entryTable struct {
	observer      nodeObserver
	nodes         map[origin]*node
	peakNodeCount int

	garbage    map[messageKey]time.Time // obsolete keys that are in the log, and when to delete them
	unreadable map[uint64]int64         // the offset of each unreadable record, by a hash of its key

	lastUnreadableOffset int64
	lastUnreadableErr    error
}

func newEntryTable(observer nodeObserver) entryTable {
	return entryTable{observer: observer, nodes: map[origin]*node{}, garbage: map[messageKey]time.Time{}, unreadable: map[uint64]int64{}}
}

// applyMessage applies the next record of the log.
func (t *entryTable) applyMessage(m *message, now time.Time) {
	if m.value != nil && m.err != nil {
		t.unreadable[maphash.Bytes(keySeed, m.rawKey)] = m.offset
		t.lastUnreadableOffset, t.lastUnreadableErr = m.offset, m.err
	} else if len(t.unreadable) > 0 {
		delete(t.unreadable, maphash.Bytes(keySeed, m.rawKey))
	}
	if m.key.keyType == probeKey {
		return
	}
	n := t.nodes[m.key.origin]
	isSameEntry := n != nil && n.id == m.key.entryID
	switch isReadable := m.value != nil && m.err == nil; {
	case m.key.keyType == entryKey && isReadable:
		t.applyEntry(m, n, now)
		return
	case m.key.keyType == overrideKey && isReadable && !isSameEntry:
		t.addGarbage(m.key, now)
		return
	case m.key.keyType == overrideKey && isSameEntry:
		n.hasOverride = isReadable
		if isReadable {
			t.observer.moveNode(n, m.clock, m.due)
			n.clock, n.due = m.clock, m.due
		}
	case m.key.keyType == entryKey && m.value == nil:
		t.deleteEntry(m.key.entryID, now)
	case isSameEntry: // an unreadable value replaces it
		t.removeNode(n, now)
	}
	delete(t.garbage, m.key)
}

// applyEntry applies m. current is the node of its origin, or nil.
func (t *entryTable) applyEntry(m *message, current *node, now time.Time) {
	if current != nil && current.id.generation > m.key.generation {
		t.addGarbage(m.key, now)
		return
	}
	t.deleteEntry(m.key.entryID, now)
	n := &node{
		id: m.key.entryID, offset: m.offset, tenant: m.tenant, reason: m.reason, clock: m.clock, due: m.due,
		batchPosition: m.batchPosition, batchBytes: m.batchBytes, valueBytes: int32(len(m.value)),
	}
	// A tombstone for these keys could now delete the entry, or the extension of its lease.
	override := messageKey{n.id, overrideKey}
	_, n.hasOverride = t.garbage[override]
	delete(t.garbage, override)
	delete(t.garbage, m.key)

	t.nodes[n.id.origin] = n
	t.peakNodeCount = max(t.peakNodeCount, len(t.nodes))
	t.observer.addNode(n, m, now)
}

// deleteEntry makes garbage of the entry with id, or of one that it supersedes. The
// latter gives the same result whether or not compaction has removed the entry with id.
func (t *entryTable) deleteEntry(id entryID, now time.Time) {
	if n := t.nodes[id.origin]; n != nil && n.id.generation <= id.generation {
		t.removeNode(n, now)
		t.addGarbage(messageKey{n.id, entryKey}, now)
	}
}

// removeNode forgets n, and leaves its entry in the log.
func (t *entryTable) removeNode(n *node, now time.Time) {
	delete(t.nodes, n.id.origin)
	t.observer.dropNode(n)
	if n.hasOverride {
		t.addGarbage(messageKey{n.id, overrideKey}, now)
	}
}

func (t *entryTable) addGarbage(key messageKey, now time.Time) {
	t.garbage[key] = now.Add(garbageDelay)
}

// collectGarbage returns some of the keys whose tombstones are to be written at now.
func (t *entryTable) collectGarbage(now time.Time) (keys []messageKey) {
	visitCount := 0
	for key, deleteAt := range t.garbage {
		if !now.Before(deleteAt) {
			t.garbage[key], keys = now.Add(garbageRetryInterval), append(keys, key)
		}
		visitCount++
		if visitCount == maxGarbageVisits {
			break
		}
	}
	return keys
}

// shrinkMaps frees the memory of a past peak, which a map keeps, and reports whether there was one.
func (t *entryTable) shrinkMaps() bool {
	if t.peakNodeCount < 4096 || len(t.nodes) > t.peakNodeCount/8 {
		return false
	}
	t.nodes, t.garbage, t.peakNodeCount = maps.Collect(maps.All(t.nodes)), maps.Collect(maps.All(t.garbage)), len(t.nodes)
	return true
}

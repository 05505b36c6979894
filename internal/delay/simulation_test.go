package delay

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const (
	simulationSeedCount     = 60
	simulatedTopic          = "queue"
	simulatedPartitionCount = 2
	simulatedTenantLimit    = 3
	simulatedCacheBytes     = 1200

	// maxLatency bounds writes and fetches in a simulation without faults.
	maxLatency = 2 * time.Second
)

var errSimulated = errors.New("a simulated failure")

// simulatedLog is a queue partition on a broker whose clock is the true time.
type simulatedLog struct {
	records   []record.Raw
	endOffset int64
}

func (l *simulatedLog) appendMessage(m record.Message, now time.Time) {
	l.records = append(l.records, record.Raw{Offset: l.endOffset, Key: m.Key, Value: m.Value, Timestamp: now.Truncate(time.Millisecond), LogAppendTime: true})
	l.endOffset++
}

// compactRecords removes the records below a random offset that a later one has
// replaced. With dropsTombstones it also removes the tombstones there.
func (l *simulatedLog) compactRecords(rng *rand.Rand, dropsTombstones bool) {
	cleanOffset, lastOffsets := rng.Int64N(l.endOffset+1), map[string]int64{}
	for _, r := range l.records {
		if r.Offset < cleanOffset {
			lastOffsets[string(r.Key)] = r.Offset
		}
	}
	l.records = slices.DeleteFunc(l.records, func(r record.Raw) bool {
		return r.Offset < cleanOffset && (r.Offset != lastOffsets[string(r.Key)] || dropsTombstones && r.Value == nil)
	})
}

func (l *simulatedLog) countLiveKeys() int {
	live := map[string]bool{}
	for _, r := range l.records {
		live[string(r.Key)] = r.Value != nil
	}
	maps.DeleteFunc(live, func(_ string, isLive bool) bool { return !isLive })
	return len(live)
}

// modelRecord is what should be true of a source record, whose offset is its index in simulation.records.
type modelRecord struct {
	generation uint64 // the latest
	isRunning  bool
	isFinished bool // or cancelled, or deleted with the topic
	isStored   bool // a write of it has been confirmed
	mayBeEarly bool // a release or run-now has replaced a due time
}

// simulatedJob is a record that a member's handler has.
type simulatedJob struct {
	entry  source.DelayEntry
	hold   *hold // nil for a source record that is not leased yet
	isBusy bool  // it waits for a write
}

type simulatedWrite struct {
	message record.Message
	sentAt  time.Time
	done    func(error)
}

type simulatedMember struct {
	index     *index
	skew      time.Duration
	jobs      []*simulatedJob
	writes    []simulatedWrite // in order
	fetchedAt time.Time
	revoking  map[int32][]*hold
}

// simulation runs the indexes of several members against one log, and checks them against a model.
type simulation struct {
	t         *testing.T
	rng       *rand.Rand
	hasFaults bool
	now       time.Time

	logs       [simulatedPartitionCount]simulatedLog
	owners     [simulatedPartitionCount]*simulatedMember // nil during a rebalance
	members    []*simulatedMember
	lateWrites []record.Message // their writers have seen a failure, or have crashed
	records    []*modelRecord

	// A fault can give two members one record. If one leases the generation that the
	// other snoozes, the record runs when that lease expires.
	extendedIDs map[entryID]bool

	deliveryCount, readCount int
}

func newSimulation(t *testing.T, seed uint64, hasFaults bool) *simulation {
	s := &simulation{t: t, rng: rand.New(rand.NewPCG(seed, 0)), hasFaults: hasFaults, now: time.Unix(1_700_000_000, 0), extendedIDs: map[entryID]bool{}}
	for _, skew := range []time.Duration{0, time.Minute, -time.Minute} {
		s.members = append(s.members, &simulatedMember{skew: skew})
		s.restartMember(s.members[len(s.members)-1])
	}
	return s
}

func (s *simulation) readClock(m *simulatedMember) time.Time { return s.now.Add(m.skew) }

func nameQueuePartition(number int32) record.TopicPartition {
	return record.TopicPartition{Topic: simulatedTopic, Partition: number}
}

// restartMember is kill -9 and a new process.
func (s *simulation) restartMember(m *simulatedMember) {
	for _, write := range m.writes {
		s.lateWrites = append(s.lateWrites, write.message)
	}
	*m = simulatedMember{index: newIndex(defaultLeaseDuration), skew: m.skew, revoking: map[int32][]*hold{}}
	m.index.schedule.cacheLimit, m.index.schedule.tenants.limit = simulatedCacheBytes, simulatedTenantLimit
	for number, owner := range s.owners {
		if owner == m {
			s.owners[number] = nil
		}
	}
}

// buildEntry returns the next generation of a record. FirstFailedAt has its true due time.
func (s *simulation) buildEntry(m *simulatedMember, offset int64, generation uint64) source.DelayEntry {
	due := s.now.Add([]time.Duration{0, time.Millisecond, time.Second, 20 * time.Second, 70 * time.Second}[s.rng.IntN(5)])
	entry := source.DelayEntry{
		Record:     record.Raw{Topic: "orders", Offset: offset, Value: strconv.AppendUint(nil, uint64(offset)<<16+generation, 10)},
		DelayState: source.DelayState{Generation: generation, Due: due.Add(m.skew), Tenant: uint64(offset % 3), Progress: record.Progress{FirstFailedAt: due.UnixNano()}},
	}
	if s.rng.IntN(4) == 0 {
		entry.Reason, entry.Due = source.Scheduled, due
	}
	return entry
}

// moveJob writes the next generation of job as the dispatcher does, and settles the previous one once that is confirmed.
func (s *simulation) moveJob(m *simulatedMember, job *simulatedJob, isLease bool) {
	generation := job.entry.Generation
	if job.hold != nil {
		generation++
	}
	entry, topic, now := s.buildEntry(m, job.entry.Record.Offset, generation), Topic{simulatedTopic, simulatedPartitionCount}, s.readClock(m)
	message, model := topic.BuildEntryMessage(&entry, now), s.records[entry.Record.Offset]
	if isLease {
		entry.Reason, entry.Progress.FirstFailedAt = source.Running, s.now.Add(defaultLeaseDuration).UnixNano()
		message = topic.buildMessage(&entry, newDueTime(leaseClock, now.Add(defaultLeaseDuration), now))
	}
	job.isBusy, model.isRunning, model.generation = true, isLease, generation
	m.writes = append(m.writes, simulatedWrite{message, s.now, func(err error) {
		job.isBusy = false
		if err != nil {
			return
		}
		model.isStored = true
		if job.hold != nil {
			m.index.settleHold(job.hold, ack.Accept, s.readClock(m))
		}
		if isLease {
			job.entry, job.hold = entry, m.index.addLease(nameQueuePartition(*message.Partition), newEntryID(&entry), s.readClock(m))
		} else {
			m.removeJob(job)
		}
	}})
}

func (m *simulatedMember) removeJob(job *simulatedJob) {
	m.jobs = slices.DeleteFunc(m.jobs, func(other *simulatedJob) bool { return other == job })
}

func (s *simulation) settleJob(m *simulatedMember, job *simulatedJob, outcome ack.Outcome) {
	m.removeJob(job)
	model := s.records[job.entry.Record.Offset]
	model.isRunning = false
	model.isFinished = model.isFinished || outcome != ack.Release
	model.mayBeEarly = model.mayBeEarly || outcome == ack.Release
	if job.hold != nil {
		m.index.settleHold(job.hold, outcome, s.readClock(m))
	}
}

// startSourceRecord gives m a new record, or with faults one that its source delivers again.
func (s *simulation) startSourceRecord(m *simulatedMember) {
	offset := len(s.records)
	if s.hasFaults && offset > 0 && s.rng.IntN(4) == 0 {
		offset = s.rng.IntN(offset)
	} else {
		s.records = append(s.records, &modelRecord{})
	}
	job := &simulatedJob{entry: source.DelayEntry{Record: record.Raw{Offset: int64(offset)}}}
	m.jobs = append(m.jobs, job)
	s.moveJob(m, job, s.rng.IntN(4) == 0)
}

// completeWrite gives m's oldest write its result.
func (s *simulation) completeWrite(m *simulatedMember, err error) {
	write := m.writes[0]
	m.writes = m.writes[1:]
	if err == nil {
		s.logs[*write.message.Partition].appendMessage(write.message, s.now)
	} else if s.rng.IntN(2) == 0 {
		s.lateWrites = append(s.lateWrites, write.message)
	}
	write.done(err)
}

func (s *simulation) sendControlWrites(m *simulatedMember) {
	for _, write := range m.index.takeWrites() {
		if write.lease > 0 {
			s.extendedIDs[write.key.entryID] = true
		}
		m.writes = append(m.writes, simulatedWrite{write.buildMessage(s.readClock(m)), s.now, func(err error) {
			if write.hold != nil {
				m.index.endWrite(write, err, s.readClock(m))
			}
		}})
	}
}

// fetchEntries applies up to maxCount records to each partition that m owns.
func (s *simulation) fetchEntries(m *simulatedMember, maxCount int) {
	for number := range int32(simulatedPartitionCount) {
		p, log := m.index.partitions[nameQueuePartition(number)], &s.logs[number]
		if p == nil || p.assignmentID == 0 {
			continue
		}
		var messages []message
		nextOffset := log.endOffset
		for i := range log.records {
			if r := &log.records[i]; r.Offset >= p.nextOffset && len(messages) < maxCount {
				messages = append(messages, parseMessage(r))
			} else if r.Offset >= p.nextOffset {
				nextOffset = r.Offset
				break
			}
		}
		p.applyBatch(messages, nextOffset, 100, s.readClock(m))
		p.observeEndOffset(log.endOffset, s.readClock(m), m.index.leaseGracePeriod())
	}
}

// fetchPayloads serves a part of each read that m requests. during runs while they are in flight.
func (s *simulation) fetchPayloads(m *simulatedMember, during func()) {
	x := m.index
	reads := x.beginReads(func(record.TopicPartition) bool { return true })
	slices.SortFunc(reads, func(a, b payloadRead) int { return int(a.partition.name.Partition - b.partition.name.Partition) })
	during()
	for _, read := range reads {
		values, log := make([][]byte, 1+s.rng.IntN(len(read.nodes))), &s.logs[read.partition.name.Partition]
		for i, n := range read.nodes[:len(values)] {
			if index := slices.IndexFunc(log.records, func(r record.Raw) bool { return r.Offset == n.offset }); index >= 0 {
				values[i] = log.records[index].Value
			}
		}
		s.readCount += len(values)
		x.endRead(read, values, s.readClock(m))
	}
}

func (s *simulation) deliverDue(m *simulatedMember, demand int) {
	m.index.advanceTime(s.readClock(m), time.Second)
	deliveries := m.index.takeDue(demand, s.readClock(m))
	if len(deliveries) > demand {
		s.t.Fatalf("%d deliveries for a demand of %d", len(deliveries), demand)
	}
	for _, due := range deliveries {
		job := &simulatedJob{hold: due.hold}
		if _, err := decodeEntry(&job.entry, due.hold.id(), due.value, false); err != nil {
			s.t.Fatal(err)
		}
		s.checkDelivery(m, &job.entry)
		m.jobs = append(m.jobs, job)
		s.deliveryCount++
	}
}

func (s *simulation) checkDelivery(m *simulatedMember, entry *source.DelayEntry) {
	offset, due := entry.Record.Offset, time.Unix(0, entry.Progress.FirstFailedAt)
	model := s.records[offset]
	mayBeEarly := model.mayBeEarly || s.hasFaults && entry.Reason != source.Running && s.extendedIDs[newEntryID(entry)]
	switch {
	case string(entry.Record.Value) != strconv.FormatUint(uint64(offset)<<16+entry.Generation, 10):
		s.t.Fatalf("record %d has the payload of another entry", offset)
	case !mayBeEarly && (s.now.Before(due) || !s.hasFaults && entry.Reason == source.Scheduled && s.readClock(m).Before(due)):
		s.t.Fatalf("record %d is early by %v", offset, due.Sub(s.now))
	case slices.ContainsFunc(m.jobs, func(job *simulatedJob) bool { return job.hold != nil && job.entry.Record.Offset == offset }):
		s.t.Fatalf("record %d is delivered to a member that holds it", offset)
	case !s.hasFaults && (model.isRunning || model.isFinished || model.generation != entry.Generation):
		s.t.Fatalf("generation %d of record %d is delivered, which is %+v", entry.Generation, offset, *model)
	}
	model.isRunning = true
}

// advanceRebalances assigns each partition that has no owner, once its entries are handed over.
func (s *simulation) advanceRebalances() {
	for number := range int32(simulatedPartitionCount) {
		isWaiting := slices.ContainsFunc(s.members, func(m *simulatedMember) bool {
			return slices.ContainsFunc(m.revoking[number], func(h *hold) bool { return !h.isHandedOver() })
		})
		if s.owners[number] == nil && !isWaiting {
			s.owners[number] = s.members[s.rng.IntN(len(s.members))]
			s.owners[number].index.assignPartitions([]record.TopicPartition{nameQueuePartition(number)})
		}
	}
}

// runOperator writes what hark delayed cancel or run-now would, for the latest generation of a record.
func (s *simulation) runOperator() {
	offset := s.rng.IntN(len(s.records))
	model := s.records[offset]
	entry := &StoredEntry{DelayEntry: s.buildEntry(s.members[0], int64(offset), model.generation)}
	entry.QueuePartition = nameQueuePartition(Topic{simulatedTopic, simulatedPartitionCount}.FindPartition(&entry.DelayEntry))
	switch log := &s.logs[entry.QueuePartition.Partition]; {
	case s.hasFaults && s.rng.IntN(2) == 0:
		model.isFinished = true
		log.appendMessage(entry.BuildTombstone(), s.now)
	case s.hasFaults || !model.isRunning && !model.isFinished:
		model.mayBeEarly = true
		log.appendMessage(entry.BuildRunNow(s.now), s.now)
	}
}

func (s *simulation) injectFault(m *simulatedMember) {
	switch n := s.rng.IntN(100); {
	case n < 35 && len(m.writes) > 0:
		s.completeWrite(m, errSimulated)
	case n < 75 && len(s.lateWrites) > 0:
		index := s.rng.IntN(len(s.lateWrites))
		s.logs[*s.lateWrites[index].Partition].appendMessage(s.lateWrites[index], s.now)
		s.lateWrites = slices.Delete(s.lateWrites, index, index+1)
	case n < 75:
		if p := m.index.partitions[nameQueuePartition(s.rng.Int32N(simulatedPartitionCount))]; p != nil {
			p.markFailed()
		}
	case n < 83: // the group evicts an owner, which learns of it later
		s.owners[n%simulatedPartitionCount] = nil
	case n < 91:
		s.restartMember(m)
	case n < 99:
		s.now = s.now.Add(time.Duration(s.rng.Int64N(int64(30 * time.Second)))) // every process is suspended
	default:
		s.logs = [simulatedPartitionCount]simulatedLog{}
		for _, member := range s.members {
			for len(member.writes) > 0 {
				s.completeWrite(member, errSimulated)
			}
			member.index.resetTopic(simulatedTopic)
			member.index.setTopicDeleted(simulatedTopic, true, s.readClock(member))
			member.index.setTopicDeleted(simulatedTopic, false, s.readClock(member))
		}
		for _, model := range s.records {
			model.isFinished = true
		}
	}
}

// advanceTime lets time pass, and does the I/O that has waited for maxLatency.
func (s *simulation) advanceTime(duration time.Duration) {
	s.now = s.now.Add(duration)
	for _, m := range s.members {
		m.index.runMaintenance(s.readClock(m))
		s.sendControlWrites(m)
		for len(m.writes) > 0 && s.now.Sub(m.writes[0].sentAt) >= maxLatency {
			s.completeWrite(m, nil)
		}
		if s.now.Sub(m.fetchedAt) >= maxLatency {
			m.fetchedAt = s.now
			s.fetchEntries(m, 1<<30)
		}
	}
}

func (s *simulation) runStep() {
	m := s.members[s.rng.IntN(len(s.members))]
	switch n := s.rng.IntN(100); {
	case n < 4:
		s.startSourceRecord(m)
	case n < 16 && len(m.jobs) > 0:
		switch job := m.jobs[s.rng.IntN(len(m.jobs))]; {
		case job.isBusy || job.entry.Record.Offset%5 == 0 && s.rng.IntN(20) > 0: // some jobs outlast a lease
		case n < 9:
			s.moveJob(m, job, n < 6)
		case n < 11 && job.hold != nil:
			s.settleJob(m, job, ack.Release)
		default:
			s.settleJob(m, job, []ack.Outcome{ack.Accept, ack.Reject}[n%2])
		}
	case n < 16:
	case n < 36 && len(m.writes) > 0:
		s.completeWrite(m, nil)
	case n < 52:
		s.fetchEntries(m, 1+s.rng.IntN(8))
	case n < 62:
		s.fetchPayloads(m, func() { s.fetchEntries(m, s.rng.IntN(3)) })
	case n < 77:
		s.deliverDue(m, s.rng.IntN(5))
	case n < 90:
		s.advanceTime(time.Duration(s.rng.Int64N(int64(time.Second))))
	case n < 93:
		s.advanceRebalances()
	case n < 95:
		number := s.rng.Int32N(simulatedPartitionCount)
		m.revoking[number] = append(m.revoking[number], m.index.revokePartitions([]record.TopicPartition{nameQueuePartition(number)}, s.readClock(m))...)
		if s.owners[number] == m {
			s.owners[number] = nil
		}
	case n < 96:
		s.logs[s.rng.IntN(simulatedPartitionCount)].compactRecords(s.rng, s.hasFaults)
	case n < 97 && len(s.records) > 0:
		s.runOperator()
	case s.hasFaults:
		s.injectFault(m)
	}
	s.sendControlWrites(m)
	s.checkInvariants(m.index)
}

func (s *simulation) checkInvariants(x *index) {
	cachedBytes, loadedCount, dueCount := 0, 0, 0
	for _, p := range x.partitions {
		for _, n := range p.nodes {
			cachedBytes += n.cachedBytes()
			if n.payloadState == payloadLoaded {
				loadedCount++
			}
			if n.state == stateDue {
				dueCount++
			}
			if n.state == stateDue && !p.isLoaded || n.state == stateHeld && x.holds.countByKey[holdKey{p.name, n.id.origin}] == 0 ||
				n.state == stateWaiting && (*n.findHeap())[n.heapIndex] != n {
				s.t.Fatalf("record %d cannot be in state %d", n.id.offset, n.state)
			}
		}
	}
	if cachedBytes != x.schedule.cachedBytes || loadedCount != len(x.schedule.payloads) || cachedBytes > simulatedCacheBytes*5/4+200 {
		s.t.Fatalf("the nodes have %d bytes and %d payloads, and the cache %d and %d", cachedBytes, loadedCount, x.schedule.cachedBytes, len(x.schedule.payloads))
	}
	for _, t := range x.schedule.tenants.byID {
		nodeCount := 0
		for _, nodes := range t.nodes {
			nodeCount += len(slices.Collect(nodes.iterateItems(getNodeLinks)))
		}
		if dueCount -= nodeCount; t.deliveredCount > simulatedTenantLimit || t.deliveredCount+nodeCount == 0 {
			s.t.Fatalf("tenant %d has %d delivered and %d due entries", t.id, t.deliveredCount, nodeCount)
		}
	}
	if dueCount != 0 {
		s.t.Fatalf("%d due nodes have no tenant", dueCount)
	}
}

// drainQueue runs with no faults until the logs are empty, and checks that nothing is lost or left.
func (s *simulation) drainQueue() {
	for _, m := range s.members { // an evicted owner learns of it
		for number, owner := range s.owners {
			if owner != m {
				m.index.revokePartitions([]record.TopicPartition{nameQueuePartition(int32(number))}, s.readClock(m))
			}
		}
	}
	for quietCount, round := 0, 0; quietCount < 10; round++ {
		s.advanceRebalances()
		s.advanceTime(time.Second)
		quietCount++
		for _, m := range s.members {
			s.fetchPayloads(m, func() {})
			s.deliverDue(m, 100)
			for _, job := range slices.Clone(m.jobs) {
				if quietCount = 0; !job.isBusy {
					s.settleJob(m, job, ack.Accept)
				}
			}
			if m.index.holds.all.head != nil || m.index.buildStatus(s.readClock(m)).PendingCount > 0 && round < 300 {
				quietCount = 0
			}
		}
		if liveCount := s.logs[0].countLiveKeys() + s.logs[1].countLiveKeys(); liveCount > 0 && round < 600 {
			quietCount = 0
		} else if liveCount > 0 || round > 700 {
			s.t.Fatalf("the queue does not drain: the logs have %d live keys", liveCount)
		}
	}
	for offset, model := range s.records {
		if model.isStored && !model.isFinished {
			s.t.Fatalf("record %d is lost", offset)
		}
	}
}

func TestIndexAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	for name, hasFaults := range map[string]bool{"exactly once without faults": false, "at least once with faults": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			deliveryCount, readCount := 0, 0
			for seed := range uint64(simulationSeedCount) {
				func() {
					defer func() {
						if t.Failed() {
							t.Logf("seed %d", seed)
						}
					}()
					s := newSimulation(t, seed, hasFaults)
					for range 2000 {
						s.runStep()
					}
					s.drainQueue()
					deliveryCount, readCount = deliveryCount+s.deliveryCount, readCount+s.readCount
				}()
			}
			if deliveryCount < 50*simulationSeedCount || readCount < 20*simulationSeedCount {
				t.Errorf("only %d deliveries and %d payload reads were simulated", deliveryCount, readCount)
			}
		})
	}
}

package delay

import (
	"slices"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// indexFixture is the owner of one partition whose every record is a batch of its own.
type indexFixture struct {
	*index
	now       time.Time
	log       simulatedLog
	partition *partition
}

func newIndexFixture() *indexFixture {
	f := &indexFixture{index: newIndex(defaultLeaseDuration), now: time.Unix(1_700_000_000, 0)}
	f.assignPartitions([]record.TopicPartition{nameQueuePartition(0)})
	f.partition = f.partitions[nameQueuePartition(0)]
	f.markCaughtUp()
	return f
}

func (f *indexFixture) markCaughtUp() { f.partition.markCaughtUp(f.now, f.leaseGracePeriod()) }

func (f *indexFixture) appendEntry(tenant uint64, clock clockType, delay time.Duration) {
	entry := &source.DelayEntry{Record: record.Raw{Topic: "orders", Offset: f.log.endOffset}, DelayState: source.DelayState{Tenant: tenant}}
	f.log.appendMessage(Topic{simulatedTopic, 1}.buildMessage(entry, newDueTime(clock, f.now.Add(delay), f.now)), f.now)
	f.partition.applyBatch([]message{parseMessage(&f.log.records[f.log.endOffset-1])}, f.log.endOffset, 100, f.now)
}

// deliverDue serves every payload read, and then returns up to demand entries.
func (f *indexFixture) deliverDue(demand int) []delivery {
	for isIdle := false; !isIdle; {
		isIdle = f.advanceTime(f.now, time.Second) > 0
		for _, read := range f.beginReads(func(record.TopicPartition) bool { return true }) {
			var values [][]byte
			for _, n := range read.nodes {
				values = append(values, f.log.records[n.offset].Value)
			}
			f.endRead(read, values, f.now)
			isIdle = false
		}
	}
	return f.takeDue(demand, f.now)
}

func collectTenants(deliveries []delivery) (tenants []uint64) {
	for _, due := range deliveries {
		tenants = append(tenants, due.hold.tenant.id)
	}
	return tenants
}

func TestTenantsTakeTurnsBehindABacklogThatFillsTheCache(t *testing.T) {
	f := newIndexFixture()
	f.schedule.cacheLimit = 200_000
	for range 5000 {
		f.appendEntry(1, relativeClock, 0)
	}
	f.deliverDue(0)
	for range 3 {
		f.appendEntry(2, relativeClock, 0)
		f.appendEntry(3, relativeClock, 0)
	}
	if actual, expected := collectTenants(f.deliverDue(11)), []uint64{1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 1}; !slices.Equal(actual, expected) {
		t.Errorf("tenants %v, expected %v", actual, expected)
	}
}

func TestTenantLimitMayFall(t *testing.T) {
	f := newIndexFixture()
	for range 10 {
		f.appendEntry(1, relativeClock, 0)
	}
	f.schedule.tenants.limit = 5
	delivered := f.deliverDue(3)
	f.schedule.tenants.limit = 2
	for i, expected := range []int{0, 1, 1} {
		f.settleHold(delivered[i].hold, ack.Accept, f.now)
		if actual := len(f.deliverDue(10)); actual != expected {
			t.Errorf("%d deliveries after settlement %d, expected %d", actual, i, expected)
		}
	}
}

func TestFinishedTenantsLeaveNoState(t *testing.T) {
	f := newIndexFixture()
	for tenant := range uint64(5000) {
		f.appendEntry(tenant, relativeClock, 0)
	}
	for _, due := range f.deliverDue(5000) {
		f.settleHold(due.hold, ack.Accept, f.now)
	}
	if tenants := &f.schedule.tenants; len(tenants.byID) > 0 || tenants.rotations != [rotationCount]ring[tenant]{} || f.schedule.cachedBytes != 0 {
		t.Errorf("%d tenants and %d bytes remain", len(tenants.byID), f.schedule.cachedBytes)
	}
}

func TestLeaseOutlastsAnOutageOfTheBroker(t *testing.T) {
	f := newIndexFixture()
	f.appendEntry(0, leaseClock, defaultLeaseDuration)
	f.partition.markFailed()
	f.now = f.now.Add(time.Hour)
	for _, elapsed := range []time.Duration{0, 15 * time.Second} {
		f.now = f.now.Add(elapsed)
		f.markCaughtUp()
		if len(f.deliverDue(1)) > 0 {
			t.Fatalf("the lease expired %v after the outage, before its holder could extend it", elapsed)
		}
	}
	f.now = f.now.Add(f.leaseGracePeriod())
	f.markCaughtUp()
	if len(f.deliverDue(1)) == 0 {
		t.Error("the lease does not expire")
	}
}

func TestExtensionIsTimedFromTheStartOfTheLastWrite(t *testing.T) {
	f := newIndexFixture()
	f.addLease(nameQueuePartition(0), newEntryID(newFullEntry()), f.now)
	f.runMaintenance(f.now.Add(f.extensionInterval()))
	f.endWrite(f.takeWrites()[0], nil, f.now.Add(17*time.Second)) // its first response was lost
	if writes := f.takeWrites(); len(writes) != 1 || writes[0].lease == 0 {
		t.Errorf("the writes are %+v, expected an extension", writes)
	}
}

func TestOpenTransactionDelaysTheLoad(t *testing.T) {
	f := newIndexFixture()
	f.partition.markFailed()
	f.appendEntry(0, relativeClock, 0)
	for i, highWatermark := range []int64{2, 5} {
		f.partition.observeEndOffset(highWatermark, f.now, 0)
		if f.partition.isLoaded != (i == 1) {
			t.Errorf("isLoaded is %v at offset %d", f.partition.isLoaded, f.partition.nextOffset)
		}
		f.appendEntry(0, relativeClock, 0)
	}
}

func TestFailedPartitionFreesTheCache(t *testing.T) {
	f := newIndexFixture()
	f.appendEntry(0, relativeClock, 0)
	f.deliverDue(0)
	f.partition.markFailed()
	if len(f.deliverDue(1)) > 0 || f.schedule.cachedBytes > 0 {
		t.Errorf("an entry was delivered, or %d bytes are cached", f.schedule.cachedBytes)
	}
	if f.markCaughtUp(); len(f.deliverDue(1)) == 0 {
		t.Error("the entry is not delivered after the recovery")
	}
}

func TestRandomDueTimesAreReadInOffsetOrder(t *testing.T) {
	f := newIndexFixture()
	for i := range 3000 {
		f.appendEntry(0, relativeClock, time.Hour+time.Duration(i*7919%3000)*time.Millisecond)
	}
	if f.deliverDue(1); f.schedule.cachedBytes != 0 {
		t.Fatalf("%d bytes are cached an hour early", f.schedule.cachedBytes)
	}
	f.now = f.now.Add(time.Hour - 10*time.Second)
	for f.advanceTime(f.now, time.Second) == 0 {
		if f.schedule.isRefilling && len(f.beginReads(func(record.TopicPartition) bool { return true })) > 0 {
			t.Fatal("a pass began before the refill had selected its entries")
		}
	}
	reads := f.beginReads(func(record.TopicPartition) bool { return true })
	if len(reads) != 1 || len(reads[0].nodes) != 3000 || reads[0].maxBytes != 3000*100 {
		t.Errorf("expected one read of every batch, and there are %d reads", len(reads))
	}
}

func TestLoadingPartitionFindsRoomInTheCache(t *testing.T) {
	f := newIndexFixture()
	f.appendEntry(0, relativeClock, time.Second)
	f.deliverDue(0)
	imminentBytes := f.schedule.cachedBytes
	for range 100 {
		f.appendEntry(0, relativeClock, 10*time.Second)
	}
	f.assignPartitions([]record.TopicPartition{nameQueuePartition(1)})
	if f.deliverDue(0); f.schedule.cachedBytes != imminentBytes {
		t.Errorf("%d bytes are cached during the load, expected %d", f.schedule.cachedBytes, imminentBytes)
	}
	f.partitions[nameQueuePartition(1)].markCaughtUp(f.now, 0)
	if f.deliverDue(0); f.schedule.cachedBytes != 101*imminentBytes {
		t.Errorf("%d bytes are cached after the load, expected %d", f.schedule.cachedBytes, 101*imminentBytes)
	}
}

func TestBrokerClockAllowsForDrift(t *testing.T) {
	start := time.Unix(1_700_000_000, 0)
	var clock brokerClock
	clock.observeRecord(5000, start)
	clock.observeRecord(5100, start.Add(time.Second)) // it was read late
	if actual := clock.estimateAt(start.Add(50 * time.Second)); actual != 54_990 {
		t.Errorf("the estimate is %d", actual)
	}
	clock.observeRecord(6000, start.Add(sampleMaxAge)) // the broker's clock was set back
	if actual := clock.estimateAt(start.Add(sampleMaxAge)); actual != 6000 {
		t.Errorf("the estimate is %d", actual)
	}
}

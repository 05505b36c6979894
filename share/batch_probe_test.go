package share

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOversizedBatchIsProbedAlthoughAnotherPartitionAdvances(t *testing.T) {
	t.Parallel()
	oversized, trickle := &partition{isInSession: true}, &partition{isInSession: true}
	partitions := partitionMap{{index: 0}: oversized, {index: 1}: trickle}
	var throttle throttleState
	quota, now := &modelQuota{byteRate: 90_000}, time.Unix(1, 0)
	for range 2 {
		throttle.recordFetch(now, partitions, fetchSize{records: 1}, int32(quota.admitResponse(now, 1_000_012).Milliseconds()), 0, 0)
		now = throttle.pacer.nextFetchAt()
		trickle.trigger.recordAcquired([]acquiredRange{newAcquiredRange(0, 0)}, false)
		throttle.recordFetch(now, partitions, fetchSize{records: 1}, 0, 100, 0)
	}
	if oversized.probe == nil || trickle.probe != nil {
		t.Errorf("probes after two withheld deliveries: %v and %v, expected one of the first partition only", oversized.probe, trickle.probe)
	}
}

func TestRecordsPastLockedWithheldRecordsDoNotPreventAProbe(t *testing.T) {
	t.Parallel()
	var trigger probeTrigger
	trigger.recordThrottledFetch(false)
	trigger.recordAcquired([]acquiredRange{newAcquiredRange(50, 60)}, true)
	trigger.recordAcquired([]acquiredRange{{DeliveryCount: 2}}, false)
	if !trigger.recordThrottledFetch(false) {
		t.Error("no probe after the second throttled fetch")
	}
}

func TestProbeReadsEveryBatchThatMayBeAcquiredNext(t *testing.T) {
	t.Parallel()
	const transactionalFlag, attributesIndex = 0x10, 22
	transactional := encodeBatch(10, 10, 10)
	transactional[attributesIndex] = transactionalFlag
	for name, test := range map[string]struct {
		first    logRead
		isShared bool
		expected []int64
	}{
		"exclusive":        {logRead{batches: encodeBatch(10, 10, 10)}, false, []int64{10}},
		"shared":           {logRead{batches: encodeBatch(10, 10, 10)}, true, []int64{10, 11, 13}},
		"aborted at start": {logRead{batches: setChecksum(transactional), aborted: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{FirstOffset: 10}}}, false, []int64{10, 11}},
	} {
		var probe batchProbe
		var actual []int64
		for isLast := false; !isLast; {
			offset := probe.selectOffset(10, offsetSet{{12, 13}})
			read := logRead{offset: offset, batches: encodeBatch(offset, offset, offset)}
			if offset == 10 {
				read = test.first
			}
			actual = append(actual, offset)
			isLast = probe.recordPass(read, offsetRange{10, 14}, test.isShared)
		}
		if !slices.Equal(actual, test.expected) {
			t.Errorf("%s: read offsets %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestConnectionIdleTimeoutOutlastsThrottleTimesUnlessOverridden(t *testing.T) {
	t.Parallel()
	for expected, userOptions := range map[time.Duration][]kgo.Opt{9 * time.Minute: nil, time.Second: {kgo.ConnIdleTimeout(time.Second)}} {
		client, err := kgo.NewClient(buildClientOptions(userOptions, new(throttleHook))...)
		if err != nil {
			t.Fatal(err)
		}
		if actual := client.OptValue(kgo.ConnIdleTimeout); actual != expected {
			t.Errorf("idle timeout %v, expected %v", actual, expected)
		}
		client.Close()
	}
}

func TestProbeOfAnIdlePartitionResetsItsTrigger(t *testing.T) {
	t.Parallel()
	var throttle throttleState
	idle := &partition{probe: &batchProbe{}, trigger: probeTrigger{throttleCount: 2}}
	if err := throttle.recordProbe(time.Unix(1, 0), idle, probeResult{}, nil); err != nil {
		t.Fatal(err)
	}
	if idle.trigger.recordThrottledFetch(false) {
		t.Error("one throttled fetch starts another probe of a partition that had no backlog")
	}
}

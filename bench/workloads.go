package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

type workloadType string

const (
	shareGroup    workloadType = "share"
	consumerGroup workloadType = "consumer"
	batchJob      workloadType = "batch"
	producerOnly  workloadType = "producer"
)

type order string

const (
	byPartition order = ""
	byKey       order = "key"
	unordered   order = "none"
)

type failureMode string

const (
	transientFailure failureMode = "once"      // the second attempt succeeds
	permanentFailure failureMode = "permanent" // the record belongs in the dead-letter topic
)

// topicSpec describes a topic's records. Zero fields take the defaults in brackets.
type topicSpec struct {
	Partitions         int    // [6]
	FirstPartitionOnly bool   // all records are on partition 0
	ValueBytes         int    // bytes in a value [100]
	BatchBytes         int    // bytes in a producer batch [16 KiB, as Java's producer]
	Codec              string // gzip, snappy, lz4 or zstd [none]
	Keys               int    // distinct keys [null keys]
	Skewed             bool   // keys follow Zipf's law

	// With a Format, values are orders, and ValueBytes is their approximate size.
	Format format
	Orders int  // distinct orders
	Large  bool // see generateOrder
}

// workload is one row of the comparison.
type workload struct {
	Name, Description string
	Kind              workloadType
	Task              task
	Brokers           int // [1]
	TopicSpec         topicSpec

	Order     order // what a consumer group must keep
	Processes int   // [1]
	Handlers  int   // the most that may run at once in a process
	Chunk     int   // records between a batch job's checkpoints

	HandlerTime, SlowHandlerTime time.Duration // a handler sleeps for the first, or for the second on 1% of records
	Fail                         failureMode   // how 10% of records fail
	Delay                        time.Duration // added to each round trip

	Live    bool // records are produced during the run, Rate a second, instead of before it
	Rate    int
	MaxRate int // records/s that the backlog allows for, where HandlerTime does not bound it

	RampUp  time.Duration // the least time before the window, or the time before the first scheduled job is due
	Records int64         // if set, the run has this many records and no window, and the peer times it

	Transactional bool // outputs and offsets commit atomically

	Telemetry        bool // Hark takes part with telemetry too
	HarkAndFranzOnly bool // only Hark and franz-go take part
	Pull             bool // Hark's pull API takes part too
}

func (w workload) String() string { return w.Name }

const ms = time.Millisecond

// delayQueueStartTime covers a new group's first stall, and the creation of its delay queue.
const delayQueueStartTime = 2500 * ms

var workloads = slices.Concat(buildOrderWorkloads(), buildProducerWorkloads(), buildJobQueueWorkloads(), []workload{
	{Name: "share-long-tail", Description: "Share group, 64 handlers, 99% 5 ms and 1% 500 ms",
		Kind: shareGroup, Handlers: 64, HandlerTime: 5 * ms, SlowHandlerTime: 500 * ms},
	{Name: "share-one-partition", Description: "The long tail with all records on one of six partitions", RampUp: delayQueueStartTime,
		Kind: shareGroup, Handlers: 64, HandlerTime: 5 * ms, SlowHandlerTime: 500 * ms, TopicSpec: topicSpec{FirstPartitionOnly: true}, HarkAndFranzOnly: true},
	{Name: "share-one-partition-3", Description: "The same on three brokers", Brokers: 3, RampUp: delayQueueStartTime,
		Kind: shareGroup, Handlers: 64, HandlerTime: 5 * ms, SlowHandlerTime: 500 * ms, TopicSpec: topicSpec{FirstPartitionOnly: true}, HarkAndFranzOnly: true},
	{Name: "share-empty", Description: "Share group, empty handler, 100-byte records",
		Kind: shareGroup, Handlers: 16, MaxRate: 2_000_000},
	{Name: "share-300", Description: "Share group, 300 handlers of 5 ms",
		Kind: shareGroup, Handlers: 300, HandlerTime: 5 * ms},
	{Name: "share-8-processes", Description: "Share group, 8 processes of 16 handlers, one partition, 50 ms",
		Kind: shareGroup, Processes: 8, Handlers: 16, HandlerTime: 50 * ms, TopicSpec: topicSpec{Partitions: 1}, HarkAndFranzOnly: true},
	{Name: "consumer-empty", Description: "Consumer group, empty handler, 100-byte records",
		Kind: consumerGroup, Handlers: 16, MaxRate: 7_500_000},
	{Name: "batch-1000", Description: "Batch job, chunks of 1,000 records, empty writer",
		Kind: batchJob, Handlers: 1, Chunk: 1000, MaxRate: 7_500_000},
	{Name: "consumer-by-key", Description: "Consumer group, by key, 1,000 keys, 256 handlers of 5 ms",
		Kind: consumerGroup, Order: byKey, Handlers: 256, HandlerTime: 5 * ms, TopicSpec: topicSpec{Keys: 1000}},
	{Name: "consumer-by-key-empty", Description: "Consumer group, by key, 1,000 keys, empty handler",
		Kind: consumerGroup, Order: byKey, Handlers: 256, TopicSpec: topicSpec{Keys: 1000}, MaxRate: 7_500_000},
}, buildLiveWorkloads(), buildSweep(), buildJobSweep())

func buildLiveWorkloads() (ws []workload) {
	for _, k := range []workloadType{shareGroup, consumerGroup} {
		w := workload{Kind: k, Handlers: 16, Live: true, MaxRate: 50_000}
		w.Name, w.Description = string(k)+"-idle", fmt.Sprintf("Idle %s group", k)
		ws = append(ws, w)
		w.Rate = 1000
		w.Name, w.Description = string(k)+"-latency", fmt.Sprintf("1,000 records/s to a %s group", k)
		ws = append(ws, w)
		w.Name, w.Description, w.Brokers, w.HarkAndFranzOnly = w.Name+"-3", w.Description+" on three brokers", 3, true
		ws = append(ws, w)
	}
	return ws
}

// buildSweep varies one parameter at a time, for both group types, with an empty handler.
func buildSweep() (ws []workload) {
	addVariant := func(name string, w workload) {
		w.HarkAndFranzOnly, w.Handlers = true, cmp.Or(w.Handlers, 16)
		w.MaxRate = cmp.Or(w.MaxRate, 5_000_000) // -backlog limits the backlog of large records
		for _, w.Kind = range []workloadType{shareGroup, consumerGroup} {
			if w.Kind == consumerGroup || w.Order != byKey {
				w.Name, w.Description = fmt.Sprintf("wide-%s-%s", w.Kind, name), fmt.Sprintf("Sweep, %s group: %s", w.Kind, name)
				ws = append(ws, w)
			}
		}
	}
	addVariant("size-100", workload{})
	addVariant("pull", workload{Pull: true})
	addVariant("delay-5ms", workload{Delay: 5 * ms})
	for _, size := range []int{1000, 10_000, 100_000, 1_000_000} {
		addVariant(fmt.Sprint("size-", size), workload{TopicSpec: topicSpec{ValueBytes: size}})
	}
	addVariant("batch-1mb", workload{TopicSpec: topicSpec{BatchBytes: 1_000_000}})
	for _, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		addVariant("codec-"+codec, workload{TopicSpec: topicSpec{Codec: codec}})
	}
	for _, n := range []int{1, 100, 1000} {
		addVariant(fmt.Sprint("partitions-", n), workload{TopicSpec: topicSpec{Partitions: n}})
	}
	addVariant("skewed-keys", workload{Order: byKey, Handlers: 256, TopicSpec: topicSpec{Keys: 1000, Skewed: true}})
	addVariant("retries", workload{Order: unordered, Fail: transientFailure, MaxRate: 500_000})
	addVariant("dead-letters", workload{Order: unordered, Fail: permanentFailure, MaxRate: 2_000_000})
	addVariant("long-tail-delay-5ms", workload{Order: unordered, Handlers: 64, HandlerTime: 5 * ms, SlowHandlerTime: 500 * ms, Delay: 5 * ms})
	addVariant("long-tail-batch-1mb", workload{Order: unordered, Handlers: 64, HandlerTime: 5 * ms, SlowHandlerTime: 500 * ms, TopicSpec: topicSpec{BatchBytes: 1_000_000}})
	return ws
}

// buildJobSweep varies one parameter of batch-1000 at a time.
func buildJobSweep() (ws []workload) {
	addVariant := func(name string, chunk int, s topicSpec) {
		ws = append(ws, workload{Name: "wide-batch-" + name, Description: "Sweep, batch job: " + name,
			Kind: batchJob, Handlers: 1, Chunk: chunk, TopicSpec: s, MaxRate: 7_500_000})
	}
	addVariant("chunk-100", 100, topicSpec{})
	addVariant("chunk-10000", 10_000, topicSpec{})
	addVariant("partitions-1", 1000, topicSpec{Partitions: 1})
	addVariant("partitions-100", 1000, topicSpec{Partitions: 100})
	addVariant("size-1000", 1000, topicSpec{ValueBytes: 1000})
	addVariant("codec-zstd", 1000, topicSpec{Codec: "zstd"})
	return ws
}

func (s topicSpec) withDefaults() topicSpec {
	s.Partitions, s.ValueBytes, s.BatchBytes = cmp.Or(s.Partitions, 6), cmp.Or(s.ValueBytes, 100), cmp.Or(s.BatchBytes, 16<<10)
	return s
}

// rampUpTime is the time from the first record to the start of the window.
func (w workload) rampUpTime() time.Duration {
	return max(500*ms, w.RampUp, 2*w.SlowHandlerTime, 20*w.HandlerTime)
}

// untimedRecords returns the size of the backlog's tail, which is not measured because handlers may
// be idle or fetching may have ended. With slow handlers it is as many records as a share group can
// have locked or a consumer is likely to have buffered.
func (w workload) untimedRecords(backlog int64) int64 {
	switch {
	case w.HandlerTime == 0:
		return backlog / 10
	case w.Kind != shareGroup && w.Handlers > 1:
		return 200_000
	case w.TopicSpec.FirstPartitionOnly:
		return 2000
	}
	return 2000 * int64(w.TopicSpec.withDefaults().Partitions)
}

// backlogSize is the number of records that lasts for a window at this rate.
func (w workload) backlogSize(rate float64, window time.Duration) int64 {
	timed := int64(rate * (w.rampUpTime() + window).Seconds())
	return timed + w.untimedRecords(timed)
}

// peakRate is the highest rate that the topic must allow for.
func (w workload) peakRate() float64 {
	if w.HandlerTime == 0 {
		return float64(w.MaxRate)
	}
	mean := 0.99*w.HandlerTime.Seconds() + 0.01*cmp.Or(w.SlowHandlerTime, w.HandlerTime).Seconds()
	return 1.1 * float64(w.Handlers*max(w.Processes, 1)) / mean
}

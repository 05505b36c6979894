package main

import "fmt"

// A Spring consumer is a thread that handles one record at a time, so even with
// its defaults Spring gets as many as the handlers need and the group can use.
var _ = addPeers(
	peer{name: "spring", kind: shareGroup, jvm: &jvmPeer{"spring", "SpringShare", springConcurrencyFlags}},
	peer{name: "spring tuned", kind: shareGroup, jvm: &jvmPeer{"spring", "SpringShare", springShareTunedFlags}, supports: hasBacklog},
	peer{name: "spring", kind: consumerGroup, jvm: &jvmPeer{"spring", "SpringClassic", springConcurrencyFlags}},
	peer{name: "spring tuned", kind: consumerGroup, jvm: &jvmPeer{"spring", "SpringClassic", springClassicTunedFlags}, supports: isMaxThroughput},
	peer{name: "spring batch", kind: batchJob, jvm: &jvmPeer{"spring", "SpringBatch", func(workload) string { return "" }}},
	peer{name: "spring batch tuned", kind: batchJob, jvm: &jvmPeer{"spring", "SpringBatch", springBatchTunedFlags}},

	newSpringPeer("spring", shareGroup, orderTasks, "SpringShareOrders", "", nil),
	newSpringPeer("spring tuned", shareGroup, orderTasks, "SpringShareOrders", springOrderTunedFlags+"-DimplicitAcks=true", nil),
	newSpringPeer("spring", consumerGroup, orderTasks, "SpringOrders", "", isNotTransactional),
	newSpringPeer("spring tuned", consumerGroup, orderTasks, "SpringOrders", springOrderTunedFlags+"-DbatchListener=true", nil),
	newSpringPeer("spring", consumerGroup, []task{taskCall}, "SpringRequester", "", nil),
	newSpringPeer("spring tuned", consumerGroup, []task{taskCall}, "SpringRequester", largeHeapFlags+"-Dproducer.linger.ms=0 -DtimedCommits=true", nil),
)

func newSpringPeer(name string, k workloadType, tasks []task, class, flags string, supports func(workload) bool) peer {
	return peer{name: name, kind: k, tasks: tasks, supports: supports, jvm: &jvmPeer{"spring", class, func(workload) string { return flags }}}
}

const (
	smallHeapFlags  = "-XX:+UseParallelGC -Xmx256m "
	largeFetchFlags = "-Dkafka.max.poll.records=10000 -Dkafka.max.partition.fetch.bytes=2097152 -Dkafka.receive.buffer.bytes=-1 "

	largeHeapFlags        = "-XX:+UseParallelGC -Xmx1g "
	springOrderTunedFlags = largeHeapFlags + largeFetchFlags + "-Dconcurrency=2 -Dproducer.batch.size=262144 "
)

func springConcurrencyFlags(w workload) string {
	switch {
	case w.HandlerTime == 0:
		return ""
	case w.Kind == shareGroup:
		return fmt.Sprint("-Dconcurrency=", min(w.Handlers, maxShareMembers))
	}
	return fmt.Sprint("-Dconcurrency=", w.TopicSpec.withDefaults().Partitions)
}

func springShareTunedFlags(w workload) string {
	if w.HandlerTime == 0 {
		return smallHeapFlags + largeFetchFlags + "-DimplicitAcks=true -Dconcurrency=2"
	}
	return smallHeapFlags + "-DimplicitAcks=true -Dkafka.share.acquire.mode=record_limit -Dkafka.max.poll.records=10 " + springConcurrencyFlags(w)
}

func springClassicTunedFlags(workload) string {
	return smallHeapFlags + largeFetchFlags + "-DbatchListener=true -DtimedCommits=true"
}

// springBatchTunedFlags is the fastest of six settings tried, from 256 KiB to 8 MiB a
// partition and from 500 to 10,000 records a poll.
func springBatchTunedFlags(workload) string {
	return "-XX:+UseSerialGC -Xms1g -Xmx1g -Dkafka.enable.auto.commit=false -Dkafka.receive.buffer.bytes=-1 " +
		"-Dkafka.max.poll.records=1000 -Dkafka.max.partition.fetch.bytes=524288"
}

package main

// Confluent's Parallel Consumer.
var _ = addPeers(
	peer{name: "parallel consumer", kind: consumerGroup, jvm: &jvmPeer{"parallel", "Parallel", parallelDefaultFlags}, supports: isKeyOrdered},
	peer{name: "parallel consumer tuned", kind: consumerGroup, jvm: &jvmPeer{"parallel", "Parallel", parallelTunedFlags}, supports: isKeyOrdered},
)

// parallelDefaultFlags disables the library's log, since it prints a stack trace at every close.
func parallelDefaultFlags(workload) string { return "-Dorg.slf4j.simpleLogger.log.io.confluent=off " }

// parallelTunedFlags sets a larger heap than Spring's, in which the library runs out of memory.
func parallelTunedFlags(w workload) string {
	flags := parallelDefaultFlags(w) + "-XX:+UseParallelGC -Xmx2g " + largeFetchFlags + "-DmessageBufferSize=50000"
	if w.HandlerTime == 0 {
		flags += " -Dconcurrency=4 -DbatchSize=250"
	}
	return flags
}

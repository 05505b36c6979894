package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// setEntry is a part of a named set: anchored regular expressions of workloads and peers, and their settings.
type setEntry struct {
	workloads, peers string
	rounds           int
	window           time.Duration
}

// interleavedWorkloads are those in which interleavedPeers take turns within a round; see runInterleaved.
// Stopping a process would distort latencies, sleeps and share locks, and end transactions and the slower peers' short sessions.
const (
	interleavedWorkloads = "(decode|reply)-consumer-.*|send-async"
	interleavedPeers     = "hark.*|franz-go.*|spring tuned"
)

// setWarmUp is the -warm of a set.
const setWarmUp = 5 * time.Second

// sets are the values of -set.
var sets = map[string][]setEntry{
	"headline": {
		{"(decode|reply)-consumer-json", ".*", 5, 3 * time.Second},
		{"reply-consumer-json-by-key", "hark", 2, 1500 * ms},
		{"(decode|reply)-share-json", "hark|franz-go|spring tuned", 3, 1500 * ms},
	},
	"share":               {{"(decode|reply)-share-json", ".*", 3, 1500 * ms}},
	"telemetry":           {{"decode-consumer-json-telemetry", "hark.*", 5, 3 * time.Second}},
	"transactions":        {{"reply-consumer-json-transactional", ".*", 3, 1500 * ms}, {"reply-consumer-json", "hark", 3, 1500 * ms}},
	"transactions-by-key": {{"slow-reply-consumer-json-transactional", ".*", 2, 3 * time.Second}},
	"formats":             {{"(decode|reply)-consumer-(json-large|avro|protobuf)", "hark|franz-go|spring tuned", 2, 1500 * ms}},
	"producer": {
		{"send-.*|wide-consumer-dead-letters", "hark|franz-go( with headers)?", 5, 1500 * ms},
		{"call-64", "hark|spring tuned", 5, 1500 * ms},
	},
	"container": {
		{"share-long-tail", "hark|franz-go( tuned)?", 1, 2 * time.Second},
		{"share-one-partition", "hark", 2, 3 * time.Second},
		{"share-empty", "hark|(franz-go|spring) tuned", 3, time.Second},
		{"consumer-empty", "hark( on kafka-go)?|franz-go|(kafka-go|spring) tuned", 3, time.Second},
		{"consumer-by-key", "hark|franz-go tuned", 1, 2 * time.Second},
		{"consumer-by-key-empty", "hark|franz-go", 3, time.Second},
		{"batch-1000", "hark( iterator)?|spring batch tuned", 2, time.Second},
		{"(share|consumer)-latency", "hark|franz-go", 2, 2 * time.Second},
	},
	"inputs": {
		{"wide-consumer-(pull|skewed-keys|partitions-1000)", "hark( pull)?|franz-go", 3, time.Second},
		{"wide-share-size-10{4,6}", "hark|franz-go tuned", 3, time.Second},
	},
	"jobs": {
		{"jobs-share-(long|one-tenant)", ".*", 2, 3 * time.Second},
		{"jobs-share-two-tenants", ".*", 2, time.Second},
		{"jobs-share-scheduled-.*", ".*", 1, time.Second},
	},
}

// plannedWorkload is a workload with the peers and settings to run it with.
type plannedWorkload struct {
	workload
	peers         []peer
	isInterleaved map[string]bool // by the name of a peer
	options       options
}

// planWorkloads returns what the flags select, in the order of workloads. In a set, -workloads
// and -peers narrow the selection, and an explicit -rounds, -window or -warm replaces the set's.
func planWorkloads(o options) (plan []plannedWorkload, err error) {
	entries := []setEntry{{".*", ".*", o.rounds, o.window}}
	if o.sets != "" {
		entries = nil
		for name := range strings.SplitSeq(o.sets, ",") {
			if sets[name] == nil {
				return nil, fmt.Errorf("-set %q is not one of %v", name, slices.Sorted(maps.Keys(sets)))
			}
			entries = append(entries, sets[name]...)
		}
	}
	isMatch := func(pattern, name string) bool { return regexp.MustCompile("^(?:" + pattern + ")$").MatchString(name) }
	for _, w := range workloads {
		if (o.sets == "" || o.isExplicit["workloads"]) && !o.workloads.MatchString(w.Name) {
			continue
		}
		matching := slices.DeleteFunc(slices.Clone(entries), func(e setEntry) bool { return !isMatch(e.workloads, w.Name) })
		selected := slices.DeleteFunc(selectPeers(w, o.peers), func(p peer) bool {
			return p.needsPostgres && o.postgres == "" || !slices.ContainsFunc(matching, func(e setEntry) bool { return isMatch(e.peers, p.name) })
		})
		if len(selected) == 0 {
			continue
		}
		planned := plannedWorkload{w, selected, map[string]bool{}, o}
		for _, p := range selected {
			planned.isInterleaved[p.name] = isMatch(interleavedWorkloads, w.Name) && !w.Transactional && isMatch(interleavedPeers, p.name)
		}
		if !o.isExplicit["rounds"] {
			planned.options.rounds = matching[0].rounds
		}
		if !o.isExplicit["window"] {
			planned.options.window = matching[0].window
		}
		plan = append(plan, planned)
	}
	return plan, nil
}

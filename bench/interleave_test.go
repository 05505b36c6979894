package main

import (
	"testing"
	"time"
)

func TestInterleavedRunsAreEachVerified(t *testing.T) {
	t.Parallel()
	runners := newFakeRunners(t, "hark", "commits nothing", "hark")
	for i, r := range runInterleaved(t.Context(), runners) {
		if isValid := r.Peer == "hark"; r.Peer != runners[i].peer.name || isValid != (r.Failure == "") || isValid != (r.Rate > 0) {
			t.Errorf("the result of %v is %+v", runners[i].peer, r)
		}
	}
}

func TestGapsAreExcludedFromTheWindow(t *testing.T) {
	t.Parallel()
	newSample := func(at time.Duration, handled int64) windowSample {
		cpu := time.Duration(handled) * time.Microsecond
		return windowSample{[]reply{{At: at, Handled: handled, cpu: cpu}}, cpu, outputSample{handled, time.Time{}.Add(at)}}
	}
	opened, closed := newSample(time.Second, 100), newSample(10*time.Second, 2600)
	opened.excludeGap(newSample(2*time.Second, 1100), newSample(9*time.Second, 1600))

	r := computeResult(workload{Handlers: 1}, opened.replies, closed.replies)
	if r.Window != 2 || r.Rate != 1000 || r.Cores != 0.001 {
		t.Errorf("the result is %+v, expected 1,000 records a second for 2 s on 0.001 cores", r)
	}
	outputCount, outputTime := closed.output.count-opened.output.count, closed.output.at.Sub(opened.output.at)
	if brokerCPU := closed.brokerCPU - opened.brokerCPU; outputCount != 2000 || outputTime != 2*time.Second || brokerCPU != 2*ms {
		t.Errorf("%d outputs in %v with %v of broker CPU, expected 2000, 2s and 2ms", outputCount, outputTime, brokerCPU)
	}
}

package main

import (
	"context"
	"time"
)

// windowSample is the totals of a run at one moment.
type windowSample struct {
	replies   []reply
	brokerCPU time.Duration
	output    outputSample
}

func (r *activeRun) takeSample(ctx context.Context, op op) (s windowSample, err error) {
	if s.replies, err = r.workers.sendRequest(request{Op: op}); err != nil {
		return s, err
	}
	s.brokerCPU = readCPUTime(r.cluster.pids...)
	s.output, err = r.sampleOutput(ctx)
	return s, err
}

// excludeGap advances s, the start of a window, by what happened from before to after.
func (s *windowSample) excludeGap(before, after windowSample) {
	for i := range s.replies {
		start, from, to := &s.replies[i], before.replies[i], after.replies[i]
		start.At += to.At - from.At
		start.Busy += to.Busy - from.Busy
		start.JITTime += to.JITTime - from.JITTime
		start.Handled += to.Handled - from.Handled
		start.Allocations += to.Allocations - from.Allocations
		start.cpu += to.cpu - from.cpu
	}
	s.brokerCPU += after.brokerCPU - before.brokerCPU
	s.output.count += after.output.count - before.output.count
	s.output.at = s.output.at.Add(after.output.at.Sub(before.output.at))
}

// measureWindow waits for the join and the ramp-up, and measures the following window.
func (r *activeRun) measureWindow(ctx context.Context, window time.Duration) (result, error) {
	j := r.job
	timed := j.recordCount() - j.untimedRecords(j.recordCount())
	if err := r.waitForRampUp(ctx, timed/3); err != nil {
		return result{}, err
	}
	if err := r.waitForTurn(ctx); err != nil { // until the other peers have ramped up too
		return result{}, err
	}
	opened, err := r.takeSample(ctx, opOpen)
	if err != nil {
		return result{}, err
	}
	if err := r.runSlices(ctx, window, timed, &opened); err != nil {
		return result{}, err
	}
	closed, err := r.takeSample(ctx, opClose)
	if err != nil {
		return result{}, err
	}
	res := computeResult(j.workload, opened.replies, closed.replies)
	res.BrokerCores = (closed.brokerCPU - opened.brokerCPU).Seconds() / res.Window
	res.Memory = r.workers.readPeakMemory()
	if j.writesInvoices() { // handlers run ahead of their outputs, so count what the broker has
		res.Rate = float64(closed.output.count-opened.output.count) / closed.output.at.Sub(opened.output.at).Seconds()
	}
	return res, r.waitForTurn(ctx) // so that the others' last slices do not wait for this peer's verification
}

// waitForRampUp returns after the job's ramp-up, or once limit records have been handled.
func (r *activeRun) waitForRampUp(ctx context.Context, limit int64) error {
	j, first := r.job, int64(1)
	if j.Live {
		first = int64(len(j.To))
		if err := r.topic.produceLive(ctx, first, 0); err != nil {
			return err
		}
	}
	if err := r.waitUntil(ctx, func(n int64) bool { return n >= first }); err != nil {
		return err
	}
	if j.Live && j.Rate > 0 {
		r.liveProducer.Go(func() error {
			return r.topic.produceLive(ctx, j.recordCount()-first, time.Second/time.Duration(j.Rate))
		})
	}
	if err := r.waitForPhase(ctx, j.rampUpTime(), limit); err != nil || j.Kind != shareGroup {
		return err
	}
	// The fast heartbeat of scripts/kafka has distributed the partitions by now. From
	// here it would only slow peers with many members, so restore Kafka's default.
	return r.cluster.setGroupConfig(ctx, j.Group, "share.heartbeat.interval.ms", "5000")
}

// waitForPhase waits for d, or until limit records of the backlog have been handled.
func (r *activeRun) waitForPhase(ctx context.Context, d time.Duration, limit int64) error {
	if r.job.Live {
		return sleepContext(ctx, d)
	}
	end := time.Now().Add(d)
	return r.waitUntil(ctx, func(n int64) bool { return n >= limit || time.Now().After(end) })
}

// measureWholeRun returns the metrics of a finished job that its one worker has timed.
func (r *activeRun) measureWholeRun() (result, error) {
	replies, err := r.workers.sendRequest(request{Op: opClose})
	if err != nil {
		return result{}, err
	}
	totals, recordCount := replies[0], float64(r.job.recordCount())
	res := result{
		Window: totals.Elapsed.Seconds(), FirstStart: totals.FirstStart.Seconds(),
		P50: computeQuantile(totals.Latencies, 0.5), P99: computeQuantile(totals.Latencies, 0.99),
		CPU: float64(totals.cpu.Microseconds()) / recordCount, Memory: r.workers.readPeakMemory(),
		NetworkRatio: float64(r.readBytes) / (recordCount * r.topic.recordBytes),
	}
	if res.Window > 0 {
		res.Rate = recordCount / res.Window
	}
	return res, nil
}

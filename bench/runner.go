package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	minWindow    = 250 * ms
	samplePeriod = 20 * ms
	idleJITCores = 0.1 // of a core
)

// stallTimeout is how long a peer may make no progress before its run fails.
var stallTimeout = 20 * time.Second

// peerRunner runs one peer on one workload. The goroutine that calls runWorkload owns it.
type peerRunner struct {
	peer     peer
	workload workload
	cluster  *cluster
	topic    *topic
	options  options

	workers workerGroup // a JVM is reused between runs
	rate    float64     // the last measured records/s, which sizes the next backlog
	endTurn func()      // nil unless the run is interleaved; it returns at the peer's next turn
}

func (e *peerRunner) killWorkers() {
	for _, p := range e.workers {
		p.kill()
	}
	e.workers = nil
}

// preparePeer warms up a JVM, and measures the peer's rate if consuming the whole topic might be
// slow.
func (e *peerRunner) preparePeer(ctx context.Context) error {
	// Batch jobs store checkpoints with different requests, so each one warms up the broker.
	if e.peer.jvm != nil || e.workload.Kind == batchJob {
		if err := e.warmUp(ctx); err != nil {
			return fmt.Errorf("warm-up: %w", err)
		}
	}
	e.rate = e.workload.peakRate()
	if w := e.workload; w.Live || w.Records > 0 || w.Task == taskLongJobs || w.Task == taskOneTenant || w.HandlerTime > 0 && e.rate < 10_000 && e.peer.jvm == nil {
		return nil
	}
	return e.calibrateRate(ctx)
}

// calibrateRate measures the rate in a short run. For a JVM it repeats until the JIT compiler is
// idle, since much code is recompiled after the first few starts and stops.
func (e *peerRunner) calibrateRate(ctx context.Context) error {
	end := time.Now().Add(3 * e.options.warmUp)
	for idleRuns := 0; ; {
		err := e.runJob(ctx, e.newJob(e.workload, e.topic.recordCount), func(r *activeRun) error {
			measured, err := r.measureWindow(ctx, time.Second/2)
			if e.rate, idleRuns = measured.Rate, idleRuns+1; measured.JITCores > idleJITCores {
				idleRuns = 0
			}
			return err
		})
		if err != nil || e.peer.jvm == nil || idleRuns == 2 || time.Now().After(end) {
			return err
		}
	}
}

// warmUp consumes the topic repeatedly with a handler that does not sleep, for the duration of -warm.
func (e *peerRunner) warmUp(ctx context.Context) error {
	w := e.workload
	w.Live = false
	for end := time.Now().Add(e.options.warmUp); time.Now().Before(end); {
		err := e.runJob(ctx, e.newJob(w, e.topic.recordCount), func(r *activeRun) error {
			if _, err := r.workers.sendRequest(request{Op: opClose}); err != nil {
				return err
			}
			return r.waitUntil(ctx, func(n int64) bool { return n >= r.job.recordCount() || n > 0 && time.Now().After(end) })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// runTimed measures one run. It repeats the run with a larger backlog if the backlog lasted for
// less than half of the window. It repeats a failed run only if its jobs were enqueued too slowly,
// with twice the RampUp.
func (e *peerRunner) runTimed(ctx context.Context) result {
	w, window := e.workload, e.options.window
	for {
		runningTime := window
		if e.endTurn != nil {
			runningTime += time.Duration(int64(window/sliceDuration)+1) * resumeDuration
		}
		backlog := w.backlogSize(1.25*max(e.rate, 100), runningTime)
		res, err := e.runVerified(ctx, cmp.Or(w.Records, backlog))
		switch {
		case err != nil && err.Error() == errSlowEnqueue.Error() && e.workload.RampUp < 20*time.Second:
			e.workload.RampUp *= 2
			log.Printf("%s, %s: %v: repeating with the first due after %v", w.Name, e.peer.name, err, e.workload.RampUp)
			continue
		case err != nil:
			res = result{Failure: err.Error()}
		case w.Records > 0:
		case res.Window < window.Seconds()/2 && backlog < e.topic.recordCount:
			e.rate = max(res.Rate, 2*max(e.rate, 100))
			continue
		case res.Window < minWindow.Seconds():
			res = result{Failure: fmt.Sprintf("the whole topic lasted for only %.2f s of the window: raise -backlog or the workload's MaxRate", res.Window)}
		case res.Rate == 0 && !w.Live:
			res = result{Failure: "no record was finished in the window"}
		default:
			e.rate = max(res.Rate, e.rate/2)
		}
		res.Workload, res.Peer = w.Name, e.peer.name
		return res
	}
}

func (e *peerRunner) runVerified(ctx context.Context, backlog int64) (res result, err error) {
	w, window := e.workload, e.options.window
	j := e.newJob(w, backlog)
	if w.Live {
		j.From = slices.Clone(j.To)
		for p := range j.To {
			j.To[p] += 1 + int64(float64(w.Rate)*(w.rampUpTime()+window+100*ms).Seconds())/int64(len(j.To))
		}
	}
	if isHark(j.Peer) {
		j.CPUProfile, j.MemProfile = e.options.cpuProfile, e.options.memProfile
	}
	var finished *activeRun
	err = e.runJob(ctx, j, func(r *activeRun) (err error) {
		finished = r
		if w.Records == 0 {
			if res, err = r.measureWindow(ctx, window); err != nil {
				return err
			}
		}
		// After a stall, verifyRun reports the unhandled records.
		if err := r.waitUntil(ctx, func(n int64) bool { return n >= j.recordCount() }); err != nil && !errors.Is(err, errStalled) {
			return err
		}
		if w.Records > 0 {
			res, err = r.measureWholeRun()
		}
		if hasInput := !w.isGenerated() && (!w.Live || w.Rate > 0); hasInput {
			res.NetworkRatio = float64(r.readBytes) / (float64(j.recordCount()) * e.topic.recordBytes)
		}
		return errors.Join(err, sleepContext(ctx, e.peer.stopDelay))
	})
	if err == nil {
		res.Repeats, err = verifyRun(ctx, e.cluster, e.topic, e.peer, j, finished.finalReplies)
	}
	return res, err
}

// newJob returns a job for a new group, on about the last n records of the topic.
func (e *peerRunner) newJob(w workload, n int64) job {
	j := job{workload: w, Peer: e.peer.name, Seeds: e.cluster.seeds, Topic: e.topic.name, Group: newUniqueName(), To: slices.Clone(e.topic.endOffsets)}
	j.Postgres = e.options.postgres
	if w.writesInvoices() || w.isGenerated() {
		j.Output = j.Group + "-output"
	}
	if w.isGenerated() {
		j.Topic = j.Output
	}
	if w.Task == taskCall {
		j.Requests = e.topic.encodedOrders
	}
	part := min(1, float64(n)/float64(e.topic.recordCount))
	for _, end := range j.To {
		j.From = append(j.From, end-int64(part*float64(end)))
	}
	return j
}

// runJob starts the workers of j, calls observe, and stops them.
func (e *peerRunner) runJob(ctx context.Context, j job, observe func(*activeRun) error) (err error) {
	defer func() {
		if err != nil || e.peer.jvm == nil {
			e.killWorkers()
		}
		e.cluster.finishedGroups = append(e.cluster.finishedGroups, j.Group)
	}()
	if err := e.cluster.createOutputTopics(ctx, j); err != nil {
		return err
	}
	if err := e.cluster.createGroup(ctx, j); err != nil {
		return err
	}
	for len(e.workers) < max(j.Processes, 1) {
		p, err := startProcess(ctx, e.peer, e.workload)
		if err != nil {
			return err
		}
		e.workers = append(e.workers, p)
	}
	r := &activeRun{job: j, workers: e.workers, cluster: e.cluster, topic: e.topic, endTurn: e.endTurn}
	for _, p := range r.workers {
		r.readBytesAtStart += p.readProcValue("io", "rchar:")
	}
	if _, err := r.workers.sendRequest(request{Op: opStart, Job: &j}); err != nil {
		return err
	}
	err = observe(r)
	if err = errors.Join(err, r.liveProducer.Wait()); err != nil {
		return err
	}
	r.finalReplies, err = r.workers.sendRequest(request{Op: opStop})
	return err
}

// activeRun is a job in progress. Its peerRunner's goroutine owns it.
type activeRun struct {
	job          job
	workers      workerGroup
	cluster      *cluster
	topic        *topic
	liveProducer errgroup.Group
	finalReplies []reply
	endTurn      func() // see peerRunner

	readBytesAtStart int64
	readBytes        int64 // by the workers during this job, as of waitUntil's latest sample
}

var errStalled = errors.New("the peer stopped handling records")

// waitUntil samples the workers until done accepts the number of records handled.
func (r *activeRun) waitUntil(ctx context.Context, done func(handled int64) bool) error {
	for before, progress := int64(0), time.Now(); ; {
		replies, err := r.workers.sendRequest(request{Op: opSample})
		if err != nil {
			return err
		}
		n := countHandled(replies)
		r.readBytes = -r.readBytesAtStart
		for _, reply := range replies {
			r.readBytes += reply.readBytes
		}
		switch {
		case done(n):
			return nil
		case n > before:
			before, progress = n, time.Now()
		case time.Since(progress) > stallTimeout+r.job.RampUp:
			return fmt.Errorf("%w after %d of %d", errStalled, n, r.job.recordCount())
		}
		if err := sleepContext(ctx, samplePeriod); err != nil {
			return err
		}
	}
}

func countHandled(replies []reply) (recordCount int64) {
	for _, reply := range replies {
		recordCount += reply.Handled
	}
	return recordCount
}

func sleepContext(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

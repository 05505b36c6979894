package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

const (
	longJobTime = 10 * time.Minute

	// spareHandlers are for the long jobs, so that those do not take the handlers of the short ones.
	spareHandlers = 448

	firstTenantRecords = 100_000
	tenantHeader       = "tenant"
)

var _ = addPeers(
	peer{name: "hark", kind: shareGroup, tasks: []task{taskLongJobs}, run: newLongJobRunner(nil)},
	peer{name: "hark, 0.1% running", kind: shareGroup, tasks: []task{taskLongJobs}, run: newLongJobRunner(runLongJob)},
	peer{name: "hark, 0.1% waiting", kind: shareGroup, tasks: []task{taskLongJobs}, run: newLongJobRunner(delayLongJob),
		countUnsettled: countUndelayedJobs, stopDelay: 1500 * ms}, // Hark looks for long waits once a second
)

var _ = addPeers(append(newJobQueuePeers(shareGroup), newJobQueuePeers(consumerGroup)...)...)

func newJobQueuePeers(k workloadType) []peer {
	return []peer{
		{name: "hark", kind: k, tasks: []task{taskOneTenant}, run: harkPeer{}.run},
		{name: "hark, FairBy", kind: k, tasks: []task{taskOneTenant}, run: harkPeer{opts: []listener.Option{listener.FairBy(readTenant)}}.run},
		{name: "hark", kind: k, tasks: []task{taskTwoTenants}, run: runHarkTenants},
		{name: "hark", kind: k, tasks: []task{taskSchedule}, run: runHarkSchedule},
	}
}

func isLongJob(partition int32, offset int64) bool { return hashPosition(partition, offset)%1000 == 0 }

// newLongJobRunner returns a peer that passes 1 record in 1,000 to handleLongJob, unless that is
// nil. At most j.Handlers of the others run at once.
func newLongJobRunner(handleLongJob func(context.Context, *handler) error) func(context.Context, job, *handler) error {
	return func(ctx context.Context, j job, h *handler) error {
		semaphore := make(chan struct{}, j.Handlers)
		return harkPeer{}.runContainer(ctx, j, listener.Func[[]byte](func(ctx context.Context, r *listener.Raw) error {
			if handleLongJob != nil && isLongJob(r.Partition, r.Offset) {
				if !h.markHandled(r.Partition, r.Offset) {
					h.reportError(fmt.Errorf("the long job at partition %d, offset %d started twice", r.Partition, r.Offset))
				}
				return handleLongJob(ctx, h)
			}
			semaphore <- struct{}{}
			defer func() { <-semaphore }()
			return h.handleRecord(r.Partition, r.Offset, r.Value)
		}), listener.Concurrency(j.Handlers+spareHandlers))
	}
}

// runLongJob blocks for longJobTime, or until the window closes.
func runLongJob(ctx context.Context, h *handler) error {
	for end := time.Now().Add(longJobTime); !h.isWindowClosed.Load() && time.Now().Before(end); {
		if err := sleepContext(ctx, 100*ms); err != nil {
			h.reportError(fmt.Errorf("a long job was interrupted: %w", err))
			return err
		}
	}
	return nil
}

func delayLongJob(context.Context, *handler) error { return ack.RetryAfter(errTransient, longJobTime) }

// countUndelayedJobs adds to the group's lag the long jobs for which the delay queue has no record.
func countUndelayedJobs(ctx context.Context, c *cluster, j job) (int64, error) {
	var missing int64
	for p, from := range j.From {
		for offset := from; offset < j.To[p]; offset++ {
			if isLongJob(int32(p), offset) {
				missing++
			}
		}
	}
	queues, err := c.listTopics(ctx, "_hark-delay-"+j.Group)
	for _, queue := range queues {
		entryCount, countErr := c.countRecords(ctx, queue)
		missing, err = missing-entryCount, errors.Join(err, countErr)
	}
	lag, lagErr := fetchGroupLag(ctx, c, j)
	return lag + max(missing, 0), errors.Join(err, lagErr)
}

func readTenant(r *listener.Raw) string {
	tenant, _ := r.Header(tenantHeader)
	return string(tenant)
}

// sendJobs sends the invoices from offset from up to to, each with the option that prepare returns.
func sendJobs(ctx context.Context, j job, from, to int64, prepare func(offset int64) listener.SendOption) error {
	sender, err := factory.NewSender(newHarkConfig(j), listener.Output[invoice]{Topic: j.Output})
	if err != nil {
		return err
	}
	defer sender.Close()
	generateInvoice := j.TopicSpec.newInvoiceGenerator()
	for offset := from; offset < to && ctx.Err() == nil; offset++ {
		sender.SendAsync(ctx, generateInvoice(offset), prepare(offset), listener.WithPartition(int32(offset%outputPartitions)))
	}
	return sender.Flush(ctx)
}

// tenantTimer measures the second tenant's waits. It is safe for concurrent use: mu guards the fields after it.
type tenantTimer struct {
	handler     *handler
	recordCount int

	mu           sync.Mutex
	sentAt       []time.Time
	firstStartAt time.Time
	startedCount int
}

func (t *tenantTimer) recordSend() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sentAt = append(t.sentAt, time.Now())
}

// recordStart takes the wait of each record that was sent after the tenant's first start. After
// the tenant's last record it closes the window.
func (t *tenantTimer) recordStart(index int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.firstStartAt.IsZero() {
		t.firstStartAt = time.Now()
		t.handler.firstStart.Store(int64(t.firstStartAt.Sub(t.sentAt[0])))
	} else if t.sentAt[index].After(t.firstStartAt) {
		t.handler.addLatency(time.Since(t.sentAt[index]))
	}
	t.startedCount++
	if t.startedCount == t.recordCount {
		t.handler.isWindowClosed.Store(true)
	}
}

// runHarkTenants queues the first tenant's records, starts a listener, and from its first
// record on sends j.Rate records a second for a second tenant.
func runHarkTenants(ctx context.Context, j job, h *handler) error {
	if err := sendJobs(ctx, j, 0, firstTenantRecords, func(int64) listener.SendOption { return listener.WithHeader(tenantHeader, []byte("first")) }); err != nil {
		return err
	}
	timer := &tenantTimer{handler: h, recordCount: int(j.Records - firstTenantRecords)}
	group, ctx := errgroup.WithContext(ctx)
	startSecondTenant := sync.OnceFunc(func() {
		group.Go(func() error {
			ticker := time.NewTicker(time.Second / time.Duration(j.Rate))
			defer ticker.Stop()
			return sendJobs(ctx, j, firstTenantRecords, j.Records, func(int64) listener.SendOption {
				<-ticker.C
				timer.recordSend()
				return listener.WithHeader(tenantHeader, []byte("second"))
			})
		})
	})
	group.Go(func() error {
		return harkPeer{}.runContainer(ctx, j, listener.Func[invoice](func(_ context.Context, r *listener.Record[invoice]) error {
			startSecondTenant()
			if h.addDigest(0, r.Value.Sequence, digestInvoice(&r.Value)) && r.Value.Sequence >= firstTenantRecords {
				timer.recordStart(r.Value.Sequence - firstTenantRecords)
			}
			if !h.isWindowClosed.Load() {
				time.Sleep(j.HandlerTime)
			}
			return nil
		}), listener.FairBy(readTenant))
	})
	return group.Wait()
}

// schedule gives the due times of a job's records, in whole milliseconds. It is safe for concurrent use.
type schedule struct {
	handler  *handler
	firstDue time.Time
}

// newSchedule leaves the job's RampUp for enqueuing the records and starting the workers.
func newSchedule(h *handler) schedule {
	return schedule{h, time.Now().Add(h.job.RampUp).Truncate(ms)}
}

func (s schedule) computeDueTime(offset int64) time.Time {
	if rate := int64(s.handler.job.Rate); rate > 0 {
		return s.firstDue.Add(time.Duration(offset*1000/rate) * ms)
	}
	return s.firstDue
}

var errSlowEnqueue = errors.New("the last job was enqueued less than a second before the first was due")

// checkEnqueueTime returns errSlowEnqueue if enqueuing has left the workers too little time to start.
func (s schedule) checkEnqueueTime() error {
	if time.Until(s.firstDue) < time.Second {
		return errSlowEnqueue
	}
	return nil
}

// handleJob is the handler of a scheduled job. One that runs early fails the run.
func (s schedule) handleJob(v *invoice) {
	now := time.Now()
	lateness := now.Sub(s.computeDueTime(v.Sequence))
	if lateness < 0 {
		s.handler.reportError(fmt.Errorf("job %d ran %v early", v.Sequence, -lateness))
	}
	s.handler.addLatency(lateness)
	s.handler.elapsed.Store(int64(now.Sub(s.firstDue)))
	s.handler.addDigest(0, v.Sequence, digestInvoice(v))
}

func runHarkSchedule(ctx context.Context, j job, h *handler) error {
	s := newSchedule(h)
	err := sendJobs(ctx, j, 0, j.Records, func(offset int64) listener.SendOption { return listener.NotBefore(s.computeDueTime(offset)) })
	if err := errors.Join(err, s.checkEnqueueTime()); err != nil {
		return err
	}
	return harkPeer{}.runContainer(ctx, j, listener.Func[invoice](func(_ context.Context, r *listener.Record[invoice]) error {
		s.handleJob(&r.Value)
		return nil
	}))
}

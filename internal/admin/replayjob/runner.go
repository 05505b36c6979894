package replayjob

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/cache"
)

const (
	maxRunningJobs = 4
	maxKeptJobs    = 20
)

// Job is a snapshot of a replay that was started in this process.
type Job struct {
	ID        string
	Request   Request
	StartedAt time.Time
	EndedAt   time.Time // zero while it runs
	Err       error
	Result

	cancel context.CancelFunc
}

// IsRunning reports whether the job has yet to end.
func (j Job) IsRunning() bool { return j.EndedAt.IsZero() }

// IsStopped reports whether [Runner.Stop] or the end of the scope has interrupted the job.
func (j Job) IsStopped() bool { return errors.Is(j.Err, context.Canceled) }

// Runner runs replays and remembers the latest. It is safe for concurrent use.
type Runner struct {
	scope   *cache.Scope
	journal string
	opts    []kgo.Opt

	mu   sync.Mutex // guards jobs and what they point to
	jobs []*Job     // the newest first
}

// NewRunner returns a runner whose replays connect with opts and run in scope.
func NewRunner(scope *cache.Scope, journal string, opts []kgo.Opt) *Runner {
	return &Runner{scope: scope, journal: journal, opts: opts}
}

// Preview returns what request would replay, and writes nothing. It passes partial results to publish meanwhile.
func (r *Runner) Preview(ctx context.Context, request Request, publish func(Result)) (Result, error) {
	configs, err := request.buildConfigs(r.journal)
	if err != nil {
		return Result{}, err
	}
	for i := range configs {
		configs[i].DryRun = true
	}
	return runReplays(ctx, configs, r.opts, publish)
}

// Start runs request in the background, and returns the job's ID. onFinish gets the
// final snapshot before [Runner.ListJobs] shows that the job has ended.
func (r *Runner) Start(request Request, onFinish func(Job)) (id string, err error) {
	configs, err := request.buildConfigs(r.journal)
	if err != nil {
		return "", err
	}
	if len(configs) == 0 {
		return "", errors.New("no dead letter is selected")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	runningCount := 0
	for _, job := range r.jobs {
		if job.IsRunning() {
			runningCount++
		}
	}
	if runningCount >= maxRunningJobs {
		return "", fmt.Errorf("%d replays are running: wait for one to finish, or stop one", runningCount)
	}
	job := &Job{ID: rand.Text(), Request: request, StartedAt: time.Now()}
	final := *job
	job.cancel, err = r.scope.Go(func(ctx context.Context) {
		final.Result, final.Err = runReplays(ctx, configs, r.opts, func(partial Result) {
			r.mu.Lock()
			defer r.mu.Unlock()
			job.Result = partial
		})
		final.EndedAt = time.Now()
		onFinish(final)
		r.mu.Lock()
		defer r.mu.Unlock()
		*job = final
	})
	if err != nil {
		return "", err
	}
	r.jobs = slices.Insert(r.jobs, 0, job)
	for i := len(r.jobs) - 1; len(r.jobs) > maxKeptJobs; i-- {
		if !r.jobs[i].IsRunning() {
			r.jobs = slices.Delete(r.jobs, i, i+1)
		}
	}
	return job.ID, nil
}

// Stop interrupts the job with id after its current batch, and does not wait for that.
func (r *Runner) Stop(id string) error {
	for _, job := range r.ListJobs() {
		if job.ID == id && job.IsRunning() {
			job.cancel()
			return nil
		}
	}
	return errors.New("the replay has ended, or runs in another process")
}

// ListJobs returns the latest jobs, the newest first.
func (r *Runner) ListJobs() []Job {
	r.mu.Lock()
	defer r.mu.Unlock()
	jobs := make([]Job, len(r.jobs))
	for i, job := range r.jobs {
		jobs[i] = *job
	}
	return jobs
}

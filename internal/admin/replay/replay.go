// Package replay gives dead letters back to the group that failed them, through its delay
// queue, or writes them to their original topic and partition. A journal in a compacted topic makes a replay resumable, and holds a lease that
// admits one replay of a topic at a time. docs/cli.md gives the journal's format.
//
//	report, err := replay.Run(ctx, replay.Config{Topic: "orders-dlt", Journal: replay.DefaultJournal}, opts...)
package replay

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/topicname"
)

// DefaultJournal is the default name of the journal topic.
const DefaultJournal = "_hark-replays"

// MaxSelectionCount bounds the offsets that one replay of a selection adds to the journal entry.
const MaxSelectionCount = 1000

// Config describes a replay.
type Config struct {
	Topic   string // the dead-letter topic
	Journal string // created if it is missing
	Filter  dlt.Filter

	// Selection, if not nil, limits the replay to at most [MaxSelectionCount] dead letters.
	Selection dlt.Selection

	// End, if not nil, has the offsets at which a new replay ends at the latest, such
	// as [Report.End] of a dry run. It reads nothing of a partition that End lacks.
	End map[int32]int64

	// Name is the filter's text. An unfinished replay with the same Name is resumed
	// with its stored filter and end offsets, so relative times are resolved only once.
	Name string

	// ToTopic writes each record to its original topic, where every group receives it again.
	// Without it that happens only if the group has no delay queue and no other group reads the topic.
	ToTopic bool

	// ReaderTimeout is how long to wait for a member of a running group to read its
	// delay queue: [DefaultReaderTimeout] by default.
	ReaderTimeout time.Duration

	Again  bool // include the dead letters that earlier replays have written
	DryRun bool // write nothing, and take no lock

	// LockTimeout is how long another replay waits for this one after its last
	// heartbeat: 15 seconds by default.
	LockTimeout time.Duration

	// The callbacks run on the goroutine of Run. Any may be nil.
	OnWait          func(host string)                  // a replay on host holds the lock
	OnResume        func()                             // an unfinished replay is resumed
	OnWaitForReader func(group string)                 // no member reads the group's delay queue yet
	OnDestination   func(Destination)                  // precedes the first write to it
	OnSkip          func(r *dlt.Record, reason string) // r is defective, or its topic rejects it
	OnProgress      func(Progress)                     // every progressInterval dead letters that are read, and after each write
}

// Progress says how far a run has come.
type Progress struct {
	ReadCount, TotalCount int64 // offsets of the dead-letter topic, or dead letters of a selection
	ReplayedCount         int
}

// Validate checks the topic names. Its error wraps [record.ErrConfig].
func (c *Config) Validate() error {
	if err := topicname.Validate(c.Topic); err != nil {
		return fmt.Errorf("%w: the dead-letter topic: %w", record.ErrConfig, err)
	}
	if err := topicname.Validate(c.Journal); err != nil {
		return fmt.Errorf("%w: the replay journal: %w", record.ErrConfig, err)
	}
	if c.Journal == c.Topic {
		return fmt.Errorf("%w: the replay journal cannot be the dead-letter topic %q", record.ErrConfig, c.Topic)
	}
	if count := c.Selection.Count(); count > MaxSelectionCount {
		return fmt.Errorf("%w: %d dead letters are selected, and the limit is %d: use a filter", record.ErrConfig, count, MaxSelectionCount)
	}
	return nil
}

func (c *Config) applyDefaults() {
	c.LockTimeout = cmp.Or(c.LockTimeout, defaultLockTimeout)
	c.ReaderTimeout = cmp.Or(c.ReaderTimeout, DefaultReaderTimeout)
	if c.OnWait == nil {
		c.OnWait = func(string) {}
	}
	if c.OnResume == nil {
		c.OnResume = func() {}
	}
	if c.OnWaitForReader == nil {
		c.OnWaitForReader = func(string) {}
	}
	if c.OnDestination == nil {
		c.OnDestination = func(Destination) {}
	}
	if c.OnProgress == nil {
		c.OnProgress = func(Progress) {}
	}
	if c.OnSkip == nil {
		c.OnSkip = func(*dlt.Record, string) {}
	}
}

// Report is the outcome of one run. Its counts are of the dead letters that match the filter.
type Report struct {
	Topic           string         `json:"topic"`
	DryRun          bool           `json:"dryRun"`
	Resumed         bool           `json:"resumed"`
	Replayed        int            `json:"replayed"`
	ReplayedEarlier int            `json:"replayedEarlier"` // skipped, since an earlier replay wrote them
	Duplicates      int            `json:"copies"`          // skipped, since another dead letter of this run has the same record
	Defective       int            `json:"defective"`       // see dlt.Record.Defect
	Incomplete      int            `json:"incomplete"`      // a subset of Defective; see dlt.Record.Incomplete
	Rejected        int            `json:"refused"`         // by the broker; the next replay retries them
	Destinations    []*Destination `json:"destinations"`
	Refusals        []*Refusal     `json:"refusals"` // the next replay tries them again

	End map[int32]int64 `json:"-"` // the offsets at which the replay ends; nil for a selection
}

// Run connects with opts, waits for any other replay of the topic, and replays the
// dead letters that existed when this replay first started. If ctx ends, it finishes
// the batch in flight and returns ctx's error. The report is valid even with an error.
func Run(ctx context.Context, config Config, opts ...kgo.Opt) (Report, error) {
	config.applyDefaults()
	r := &replayer{
		config:  config,
		targets: map[route]target{},
		batch:   newBatcher(),
		report:  Report{Topic: config.Topic, DryRun: config.DryRun, Destinations: []*Destination{}, Refusals: []*Refusal{}},
	}
	if err := config.Validate(); err != nil {
		return r.report, err
	}
	groupClient, err := groups.Connect(ctx, opts...)
	if err != nil {
		return r.report, err
	}
	defer groupClient.Close()
	r.client = groupClient.Kafka
	r.resolver = &targetResolver{
		config: &r.config, client: groupClient, destinations: map[string]*Destination{},
		listGroups: sync.OnceValues(func() ([]groups.Group, error) { return groupClient.List(ctx) }),
	}

	r.writer, err = newMessageWriter(&r.throttle, opts)
	if err != nil {
		return r.report, err
	}
	defer r.writer.close()
	r.journal, err = openJournal(config.Journal, config.Topic, &r.throttle, opts)
	if err != nil {
		return r.report, err
	}
	defer r.journal.close()
	err = r.replayUnderLock(ctx)
	return r.report, err
}

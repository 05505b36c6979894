package delayed

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Action is a change to entries.
type Action string

// The actions.
const (
	RunNow Action = "run-now" // makes an entry due
	Cancel Action = "cancel"  // deletes an entry, with no dead letter
)

// Request describes a change to the entries that match Filter. An unreadable entry
// changes only by a Cancel whose Filter has its coordinates.
type Request struct {
	Group  string
	Filter Filter
	Action Action
	Apply  bool // without it, nothing changes
}

// Report is the outcome of a [Request]. Each matching entry is in one of its first four counts.
type Report struct {
	Group   string `json:"group"`
	Action  Action `json:"action"`
	Applied bool   `json:"applied"`

	Changed    int `json:"changed"`    // or would be, unless Applied
	Running    int `json:"running"`    // left unchanged, since a member runs them
	AlreadyDue int `json:"alreadyDue"` // left unchanged by RunNow
	Unreadable int `json:"unreadable"` // left unchanged

	// CancelledDue counts those of Changed that were due, so that a member may have taken them.
	CancelledDue int `json:"cancelledDue"`
}

// MatchCount returns the number of entries that matched.
func (r Report) MatchCount() int { return r.Changed + r.Running + r.AlreadyDue + r.Unreadable }

// Change connects with opts and carries out request. After an error, Changed counts
// the writes that were confirmed, and the same request can be repeated. The error for
// a group without a queue wraps [ErrNoQueue].
func Change(ctx context.Context, request Request, opts ...kgo.Opt) (Report, error) {
	report := Report{Group: request.Group, Action: request.Action, Applied: request.Apply}
	if request.Action != RunNow && request.Action != Cancel {
		return report, fmt.Errorf("%w: action %q is neither %s nor %s", record.ErrConfig, request.Action, RunNow, Cancel)
	}
	client, err := admin.Connect(ctx, opts...)
	if err != nil {
		return report, err
	}
	defer client.Close()
	writer := newBulkWriter(opts)
	defer writer.publisher.Close()

	// An entry is compared with the time before it was read. A lease that has been
	// extended since then would otherwise pass for an expired one.
	startTime := time.Now()
	var scanErr error
	for stored, err := range scanIndex(ctx, client, request.Group, request.Filter) {
		if err != nil {
			scanErr = err
			break
		}
		entry := &Entry{*stored}
		if !report.countEntry(entry, request, startTime) || !request.Apply {
			continue
		}
		message := entry.BuildTombstone()
		if request.Action == RunNow {
			message = entry.BuildRunNow(time.Now())
		}
		if !writer.enqueueMessage(ctx, message) {
			break
		}
	}
	if !request.Apply {
		return report, scanErr
	}
	report.Changed, err = writer.waitForResults()
	return report, cmp.Or(suggestGrant(err, "Write", request.Group), scanErr)
}

// MarkSkipped supersedes entry, which is readable and not running, with one that a
// member dead-letters at once.
func MarkSkipped(ctx context.Context, client *kgo.Client, publisher source.Publisher, group string, entry *Entry) error {
	metadata, err := scan.FetchTopicMetadata(ctx, client, entry.QueuePartition.Topic)
	if err != nil {
		return err
	}
	now, marked := time.Now(), entry.DelayEntry
	marked.Generation, marked.Due, marked.Reason = entry.Generation+1, now, source.Skipped
	queue := delay.Topic{Name: entry.QueuePartition.Topic, PartitionCount: len(metadata.Partitions)}
	message := queue.BuildEntryMessage(&marked, now)
	message.Partition = &entry.QueuePartition.Partition // the key selects another if partitions were added
	return suggestGrant(publisher.Publish(ctx, message), "Write", group)
}

// countEntry reports whether request changes entry.
func (r *Report) countEntry(entry *Entry, request Request, now time.Time) bool {
	switch {
	case entry.Err != nil && (request.Action != Cancel || !request.Filter.IsSingleRecord()):
		r.Unreadable++
	case entry.IsRunning(now):
		r.Running++
	case request.Action == RunNow && !entry.Due.After(now):
		r.AlreadyDue++
	default:
		r.Changed++
		if entry.Err == nil && !entry.Due.After(now) {
			r.CancelledDue++
		}
		return true
	}
	return false
}

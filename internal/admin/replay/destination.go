package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

// DefaultReaderTimeout allows for a share group member's metadata refresh, every 10 seconds, and a rebalance.
const DefaultReaderTimeout = 30 * time.Second

const (
	readerPollInterval = 500 * time.Millisecond

	jobGroupPrefix = "hark-batch-"
)

// Destination is a topic, or a group's delay queue for a topic, that a replay writes to.
type Destination struct {
	Topic    string   `json:"topic"`           // from which the records came
	Group    string   `json:"group,omitempty"` // of the delay queue; empty if the records go to Topic
	Queue    string   `json:"queue,omitempty"` // the queue topic
	Replayed int      `json:"replayed"`
	Groups   []string `json:"groups"`         // that receive the records; nil if unknown
	Note     string   `json:"note,omitempty"` // a sentence for the user

	Readers Readers `json:"-"` // of Topic, if the records go there

	queue delay.Topic
}

// Refusal is the dead letters of one group and topic that a replay has not written,
// because no delay queue would deliver them and their topic would reach other groups.
type Refusal struct {
	Group  string `json:"group"`
	Topic  string `json:"topic"`
	Count  int    `json:"count"`
	Reason string `json:"reason"`
}

// target is where the dead letters of one route go. It has exactly one field set.
type target struct {
	destination *Destination
	refusal     *Refusal
	err         error // wraps scan.ErrNoTopic
}

// noQueueError says why a group would not receive a record through its delay queue.
type noQueueError struct {
	reason      string
	isUncertain bool // the user may not describe the group, so other readers may be hidden too
}

func (e *noQueueError) Error() string { return e.reason }

func newNoQueueError(format string, args ...any) *noQueueError {
	return &noQueueError{reason: fmt.Sprintf(format, args...)}
}

// targetResolver chooses the target of each route. The replayer owns it.
type targetResolver struct {
	config     *Config
	client     *groups.Client
	listGroups func() ([]groups.Group, error) // one snapshot for the run

	destinations map[string]*Destination // by the topic that is written to
}

// resolveTarget prefers the delay queue. Without one it chooses the origin topic if
// that reaches no other group.
func (t *targetResolver) resolveTarget(ctx context.Context, r route) (target, error) {
	if _, err := scan.FetchTopicMetadata(ctx, t.client.Kafka, r.Topic); errors.Is(err, scan.ErrNoTopic) {
		return target{err: err}, nil
	} else if err != nil {
		return target{}, err
	}
	readers := findReaders(r.Topic, t.listGroups)
	toTopic := &Destination{Topic: r.Topic, Groups: readers.groupNames(), Readers: readers}
	if t.config.ToTopic {
		return t.shareDestination(r.Topic, toTopic), nil
	}
	toQueue, err := t.resolveQueue(ctx, r)
	noQueue, hasNoQueue := errors.AsType[*noQueueError](err)
	switch otherGroups := slices.DeleteFunc(readers.groupNames(), func(name string) bool { return name == r.Group }); {
	case err == nil:
		return t.shareDestination(toQueue.Queue, toQueue), nil
	case !hasNoQueue:
		return target{}, err
	case len(otherGroups) > 0:
		noQueue.reason += fmt.Sprintf("; a write to %s would reach other groups (%s)", r.Topic, strings.Join(otherGroups, ", "))
	case !noQueue.isUncertain:
		toTopic.Note = fmt.Sprintf("The records go to %s, which no other group reads, since %s.", r.Topic, noQueue.reason)
		return t.shareDestination(r.Topic, toTopic), nil
	}
	return target{refusal: &Refusal{Group: r.Group, Topic: r.Topic, Reason: noQueue.reason}}, nil
}

// shareDestination returns the run's first destination that writes to topic, which may be d.
func (t *targetResolver) shareDestination(topic string, d *Destination) target {
	if t.destinations[topic] == nil {
		t.destinations[topic] = d
	}
	return target{destination: t.destinations[topic]}
}

// resolveQueue returns the delay queue of r, or a [*noQueueError] if nobody would read it.
func (t *targetResolver) resolveQueue(ctx context.Context, r route) (*Destination, error) {
	d := &Destination{Topic: r.Topic, Group: r.Group, Queue: delay.TopicName(r.Group, r.Topic), Groups: []string{r.Group}}
	group, err := t.findGroup(ctx, r.Group)
	if err != nil {
		return nil, err
	}
	_, err = scan.FetchTopicMetadata(ctx, t.client.Kafka, d.Queue)
	if err != nil && !kafka.IsAny(err, scan.ErrNoTopic, record.ErrAuthorization) {
		return nil, err
	}
	switch hasQueue := err == nil; {
	case !hasQueue && r.IsForeign:
		return nil, newNoQueueError("group %q is not a Hark listener, and has no delay queue", r.Group)
	case !hasQueue && group == nil:
		return nil, newNoQueueError("group %q does not exist", r.Group)
	case group != nil && group.Error == "" && !slices.Contains(group.Topics, r.Topic) && (!hasQueue || len(group.Members) > 0):
		return nil, newNoQueueError("group %q does not read %s", r.Group, r.Topic)
	case errors.Is(err, record.ErrAuthorization):
		return nil, newNoQueueError("you may not use the delay queue of group %q (grant Create and Write on the topic prefix %q)", r.Group, delay.TopicPrefix(r.Group))
	}
	isRunning := group != nil && (group.Members == nil || len(group.Members) > 0)
	if !isRunning {
		d.Note = fmt.Sprintf("Group %q has no members. The records wait until one starts whose release has the delay queue, with Read and Write on the topic prefix %q and Read on the group %q.",
			r.Group, delay.TopicPrefix(r.Group), delay.GroupID(r.Group))
	}
	if t.config.DryRun {
		if isRunning && !t.hasReader(ctx, d) {
			d.Note = fmt.Sprintf("No member of group %q reads that queue yet. A replay creates it, and writes only once a member reads it.", r.Group)
		}
		return d, nil
	}
	d.queue, err = delay.EnsureTopic(ctx, t.client.Kafka, r.Group, r.Topic)
	if errors.Is(err, record.ErrAuthorization) {
		return nil, newNoQueueError("you may not create the delay queue of group %q (%v)", r.Group, err)
	}
	if err == nil && isRunning {
		err = t.waitForReader(ctx, d)
	}
	return d, err
}

// findGroup returns nil if the group does not exist.
func (t *targetResolver) findGroup(ctx context.Context, name string) (*groups.Group, error) {
	all, err := t.listGroups()
	switch index := slices.IndexFunc(all, func(g groups.Group) bool { return g.Name == name }); {
	case err != nil:
		return nil, err
	case name == "":
		return nil, newNoQueueError("their listener has no group, and so no delay queue")
	case strings.HasPrefix(name, jobGroupPrefix):
		return nil, newNoQueueError("they failed in a batch job, which has no delay queue")
	case index >= 0:
		return &all[index], nil
	}
	// The listing omits a group that the user may not describe.
	if _, err := kafka.NewCoordinatorCache(name, t.client.Kafka.Request).Find(ctx); errors.Is(err, kerr.GroupAuthorizationFailed) {
		return nil, &noQueueError{fmt.Sprintf("you may not describe group %q (grant Describe on it and on %q)", name, delay.GroupID(name)), true}
	}
	return nil, nil
}

// waitForReader waits until a member reads the queue of d. That shows that its release has
// the delay queue, and that it has the ACLs.
func (t *targetResolver) waitForReader(ctx context.Context, d *Destination) error {
	deadline := time.Now().Add(t.config.ReaderTimeout)
	for pollCount := 0; !t.hasReader(ctx, d); pollCount++ {
		if pollCount == 0 {
			t.config.OnWaitForReader(d.Group)
		}
		if time.Now().After(deadline) {
			return newNoQueueError("no member of group %q has read its delay queue within %v: upgrade members whose release has none, "+
				"and grant them Read and Write on the topic prefix %q and Read on the group %q, which you must be able to describe",
				d.Group, t.config.ReaderTimeout, delay.TopicPrefix(d.Group), delay.GroupID(d.Group))
		}
		if !retry.Sleep(ctx, readerPollInterval) {
			return ctx.Err()
		}
	}
	return nil
}

func (t *targetResolver) hasReader(ctx context.Context, d *Destination) bool {
	queueGroup, _ := t.client.Describe(ctx, delay.GroupID(d.Group)) // an incomplete snapshot may have the members
	return queueGroup != nil && len(queueGroup.Members) > 0 && slices.Contains(queueGroup.Topics, d.Queue)
}

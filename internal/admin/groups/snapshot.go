package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
)

// fetchSnapshots returns the listed groups, sorted by name. It batches all groups
// of a protocol, so the request count does not grow with the group count.
func fetchSnapshots(ctx context.Context, client *kgo.Client, listed kadm.ListedGroups) []Group {
	var builders []*snapshotBuilder
	batches := map[string]builderBatch{} // by group protocol
	for _, group := range listed.Sorted() {
		builder := &snapshotBuilder{
			group:      Group{Name: group.Group, Type: cmp.Or(group.ProtocolType, Consumer), State: group.State},
			partitions: map[record.TopicPartition]Partition{},
		}
		protocol := cmp.Or(strings.ToLower(group.GroupType), "classic")
		builders, batches[protocol] = append(builders, builder), append(batches[protocol], builder)
	}
	for protocol, batch := range batches {
		batch.fetchMembersAndOffsets(ctx, kadm.NewClient(client), protocol)
	}

	topics := map[string]bool{}
	for _, builder := range builders {
		for partition := range builder.partitions {
			topics[partition.Topic] = true
		}
	}
	bounds := fetchLogBounds(ctx, client, slices.Collect(maps.Keys(topics)))
	groups := make([]Group, 0, len(builders))
	for _, builder := range builders {
		groups = append(groups, builder.buildGroup(bounds))
	}
	return groups
}

// snapshotBuilder collects the responses about one group. It does no I/O, and
// one call of fetchSnapshots owns it.
type snapshotBuilder struct {
	group            Group
	subscribedTopics []string
	partitions       map[record.TopicPartition]Partition // those with an offset or a member
}

// recordError keeps the first error that is not nil. subject names what was being read.
func (b *snapshotBuilder) recordError(subject string, err error) {
	if err != nil && b.group.Error == "" {
		b.group.Error = fmt.Sprintf("%s: %v", subject, kafka.ClassifyError(err))
	}
}

// checkResponse reports whether a response has a usable entry for the group, and
// otherwise records the entry's error or, without an entry, the request's.
func (b *snapshotBuilder) checkResponse(subject string, hasEntry bool, entryErr, requestErr error) bool {
	err := entryErr
	if !hasEntry {
		err = cmp.Or(requestErr, errors.New("the response has no entry for the group"))
	}
	if errors.Is(err, kerr.GroupIDNotFound) { // deleted since it was listed
		b.group.State, b.group.Members = "Dead", []Member{}
		return false
	}
	b.recordError(subject, err)
	return err == nil
}

// setDescription marks the members as known, and precedes the calls of addMember.
func (b *snapshotBuilder) setDescription(state string, subscribedTopics []string) {
	b.group.State, b.group.Members, b.subscribedTopics = state, []Member{}, subscribedTopics
}

func (b *snapshotBuilder) addMember(id, clientID, host string, assignment kadm.TopicsSet) {
	member := Member{ID: id, ClientID: clientID, Host: host, Assignment: map[string][]int32{}}
	delete(assignment, "") // kfake omits topic names from a server-side assignment
	for _, topic := range assignment.Sorted() {
		member.Assignment[topic.Topic] = topic.Partitions
		for _, partition := range topic.Partitions {
			b.partitions[record.TopicPartition{Topic: topic.Topic, Partition: partition}] = Partition{}
		}
	}
	b.group.Members = append(b.group.Members, member)
}

// setProgress stores progress, or an unknown progress if err is not nil.
func (b *snapshotBuilder) setProgress(topic string, partition int32, progress Partition, err error) {
	key := record.TopicPartition{Topic: topic, Partition: partition}
	if err != nil {
		b.recordError("offset of "+key.String(), err)
		progress = Partition{}
	}
	b.partitions[key] = progress
}

// buildGroup computes the lags, and returns the snapshot.
func (b *snapshotBuilder) buildGroup(bounds logBounds) Group {
	group := &b.group
	group.Topics, group.Partitions = append([]string{}, b.subscribedTopics...), []Partition{}
	for key, p := range b.partitions {
		p.Topic, p.Partition, p.End = key.Topic, key.Partition, bounds.ends[key]
		if p.End == nil {
			b.recordError("end offsets", bounds.err)
		} else if group.Type != Share && p.Offset != nil {
			p.Lag = new(*p.End - *p.Offset - p.parseCheckpoint().CountFinished(*p.Offset, *p.End))
		}
		if start := bounds.starts[key]; p.Lag != nil {
			group.Lag = new(*cmp.Or(group.Lag, new(int64)) + max(*p.Lag, 0))
		} else if start == nil || p.End == nil || *start < *p.End {
			group.LagPartial = true
		}
		group.Topics, group.Partitions = append(group.Topics, key.Topic), append(group.Partitions, p)
	}
	slices.Sort(group.Topics)
	group.Topics = slices.Compact(group.Topics)
	slices.SortFunc(group.Partitions, func(a, b Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return *group
}

// nilIfNegative converts Kafka's -1 for an unknown value to nil.
func nilIfNegative(value int64) *int64 {
	if value < 0 {
		return nil
	}
	return &value
}

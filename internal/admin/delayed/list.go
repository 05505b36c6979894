// Package delayed lists and changes the entries of a group's delay queue. It joins
// no group, so it works whether or not the group runs.
//
//	listing, err := delayed.List(ctx, client, delayed.Query{Group: "reminders", Limit: 100})
//	report, err := delayed.Change(ctx, delayed.Request{Group: "reminders", Action: delayed.RunNow, Apply: true}, opts...)
package delayed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const progressInterval = 10_000 // entries

// ErrNoQueue is wrapped by the error for a group that has no queue topic.
var ErrNoQueue = errors.New("has no delay queue, or you may not describe it")

// FindQueues returns the sorted queue topics of group that the user may describe.
func FindQueues(ctx context.Context, client *kgo.Client, group string) ([]string, error) {
	return delay.FindTopics(ctx, client, group)
}

// CountOffsets returns the length of the queue topic for sourceTopic in group, which a [Scan] reads.
func CountOffsets(ctx context.Context, client *kgo.Client, group, sourceTopic string) (offsetCount int64, _ error) {
	ranges, err := scan.ListOffsetRanges(ctx, client, delay.TopicName(group, sourceTopic), scan.Position{})
	for _, offsets := range ranges {
		offsetCount += offsets.End - offsets.Start
	}
	return offsetCount, err
}

// suggestGrant adds the ACL for operation to an authorization error.
func suggestGrant(err error, operation, group string) error {
	if errors.Is(err, record.ErrAuthorization) {
		return fmt.Errorf("%w (grant %s on the topic prefix %q)", err, operation, delay.TopicPrefix(group))
	}
	return err
}

// Query selects the entries of a [Listing].
type Query struct {
	Group  string
	Filter Filter
	Limit  int // of Listing.Entries

	// KeyPrefixBytes, if positive, is how much of its key a listed entry keeps. It then has no value and no headers.
	KeyPrefixBytes int

	// OnProgress, if not nil, is called with the number of matching entries so far.
	OnProgress func(entryCount int)
}

// Listing describes the entries that match a [Query].
type Listing struct {
	Entries []*Entry // the unreadable ones, and then those that are due first

	Count           int // without the unreadable ones
	CountByReason   map[source.DelayReason]int
	UnreadableCount int
	HasQueue        bool
}

// List reads the group's queue once, and then the payloads of the entries that it returns.
func List(ctx context.Context, client *kgo.Client, query Query) (*Listing, error) {
	listing := &Listing{CountByReason: map[source.DelayReason]int{}, HasQueue: true}
	var earliest []*Entry
	var lastKept *Entry // later entries cannot be among the first Limit
	truncateEntries := func() {
		slices.SortFunc(earliest, compareEntries)
		if len(earliest) > query.Limit {
			earliest = slices.Delete(earliest, query.Limit, len(earliest))
			lastKept = earliest[query.Limit-1]
		}
	}
	for stored, err := range scanIndex(ctx, client, query.Group, query.Filter) {
		if errors.Is(err, ErrNoQueue) {
			return &Listing{}, nil
		}
		if err != nil {
			return nil, err
		}
		listing.countEntry(stored)
		if count := listing.Count + listing.UnreadableCount; query.OnProgress != nil && count%progressInterval == 0 {
			query.OnProgress(count)
		}
		if query.Limit > 0 && (lastKept == nil || compareEntries(&Entry{*stored}, lastKept) < 0) {
			earliest = append(earliest, &Entry{*stored})
			if len(earliest)/2 >= query.Limit {
				truncateEntries()
			}
		}
	}
	truncateEntries()
	for stored, err := range delay.LoadPayloads(ctx, client, iterateInLogOrder(earliest)) {
		if err != nil {
			return nil, err
		}
		listing.Entries = append(listing.Entries, (&Entry{*stored}).copyPayload(query.KeyPrefixBytes))
	}
	slices.SortFunc(listing.Entries, compareEntries)
	return listing, nil
}

// iterateInLogOrder sorts entries in place.
func iterateInLogOrder(entries []*Entry) delay.Entries {
	slices.SortFunc(entries, func(a, b *Entry) int {
		first, second := a.QueuePartition, b.QueuePartition
		return cmp.Or(cmp.Compare(first.Topic, second.Topic), cmp.Compare(first.Partition, second.Partition), cmp.Compare(a.QueueOffset, b.QueueOffset))
	})
	return func(yield func(*delay.StoredEntry, error) bool) {
		for _, entry := range entries {
			if !yield(&entry.StoredEntry, nil) {
				return
			}
		}
	}
}

func (l *Listing) countEntry(entry *delay.StoredEntry) {
	if entry.Err != nil {
		l.UnreadableCount++
		return
	}
	l.Count++
	l.CountByReason[entry.Reason]++
}

func compareEntries(a, b *Entry) int {
	if order := a.Due.Compare(b.Due); order != 0 {
		return order
	}
	first, second := a.Position(), b.Position()
	return cmp.Or(cmp.Compare(first.Topic, second.Topic), cmp.Compare(first.Partition, second.Partition), cmp.Compare(first.Offset, second.Offset))
}

// Package dltsummary counts dead letters by error and by group, and lists the newest.
// Its memory use does not depend on their number, and an update reads only new ones.
//
//	summary, err := reader.UpdateSummary(ctx, dltsummary.Query{Topic: "orders-dlt"}, topics, previous, showPartialSummary)
package dltsummary

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/record"
)

const (
	// MaxEntries is how many of the newest dead letters a summary lists.
	MaxEntries = 500

	maxErrorClasses  = 200
	maxGroups        = 5000
	maxGroupsOfClass = 4
	maxNameBytes     = 300
)

// Summary describes the dead letters that match a query. It is immutable.
type Summary struct {
	Counts
	Classes        []ErrorClass      // those with the most dead letters that are not replayed come first
	OtherCount     int64             // dead letters whose error did not fit in Classes
	Groups         map[string]Counts // by the group in which they failed
	Entries        []Entry           // the newest first
	Topics         map[string]Topic  // those that were searched
	Errors         []error           // about topics that could not be read
	ReplayStateErr error             // why it is unknown which were replayed
	browse.Progress

	filter       dlt.Filter // with relative times resolved
	createdAt    time.Time
	scanDuration time.Duration // of all updates
	isInexact    bool          // a split dead letter may have been cut by the end of a scan
}

// Counts describes a set of dead letters.
type Counts struct {
	Count, PendingCount int64 // the pending ones have not been replayed
	First, Last         time.Time
	LastPending         time.Time
}

// ReplayedCount returns how many of the dead letters were replayed.
func (c Counts) ReplayedCount() int64 { return c.Count - c.PendingCount }

func (c *Counts) addEntry(entry Entry) {
	if c.Count == 0 || entry.Timestamp.Before(c.First) {
		c.First = entry.Timestamp
	}
	if entry.Timestamp.After(c.Last) {
		c.Last = entry.Timestamp
	}
	c.Count++
	if entry.IsReplayed {
		return
	}
	c.PendingCount++
	if entry.Timestamp.After(c.LastPending) {
		c.LastPending = entry.Timestamp
	}
}

// ErrorClass is the dead letters with one signature.
type ErrorClass struct {
	dlt.Signature
	Counts
	Type          string
	Groups        []string // the first few
	HasMoreGroups bool
}

// Topic is the state of the scan of one dead-letter topic.
type Topic struct {
	MatchCount int64
	Next       map[int32]int64 // the offsets up to which it was read

	id             [16]byte
	firstMatch     map[int32]int64
	historyVersion string
}

// Entry is the summary of one dead letter.
type Entry struct {
	record.Position
	Timestamp    time.Time
	Group, Type  string
	Key, Message string // see [browse.FormatPreview]
	IsReplayed   bool
	IsDefective  bool // it cannot be replayed
}

// summaryBuilder accumulates a summary. It does no I/O, and one update owns it.
type summaryBuilder struct {
	Summary
	classes map[string]ErrorClass // by signature ID
	entries browse.TopList[Entry]
}

// newSummaryBuilder continues from base, which it does not change.
func newSummaryBuilder(base *Summary) *summaryBuilder {
	b := &summaryBuilder{Summary: *base.copyMaps(), classes: map[string]ErrorClass{}}
	b.Errors, b.Progress = nil, browse.Progress{}
	b.entries = browse.TopList[Entry]{Limit: MaxEntries, Compare: func(a, b Entry) int {
		return cmp.Or(b.Timestamp.Compare(a.Timestamp), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(b.Offset, a.Offset))
	}}
	b.entries.Add(base.Entries...)
	for _, class := range base.Classes {
		b.classes[class.ID] = class
	}
	return b
}

func (s *Summary) copyMaps() *Summary {
	copied := *s
	copied.Groups, copied.Topics = map[string]Counts{}, map[string]Topic{}
	maps.Copy(copied.Groups, s.Groups)
	for name, topic := range s.Topics {
		topic.Next, topic.firstMatch = maps.Clone(topic.Next), maps.Clone(topic.firstMatch)
		copied.Topics[name] = topic
	}
	return &copied
}

func (b *summaryBuilder) addDeadLetter(r *dlt.Record, isReplayed bool) {
	entry := Entry{
		Position: record.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}, Timestamp: r.Timestamp,
		Group: truncateName(r.Origin.Group), Type: truncateName(r.Failure.Type),
		Key: browse.FormatPreview(r.Content.Key), Message: browse.FormatPreview([]byte(r.Failure.Message)),
		IsReplayed: isReplayed, IsDefective: r.Defect != "",
	}
	b.entries.Add(entry)
	b.addEntry(entry)
	if counts, ok := b.Groups[entry.Group]; ok || len(b.Groups) < maxGroups {
		counts.addEntry(entry)
		b.Groups[entry.Group] = counts
	}
	topic := b.Topics[r.Topic]
	if _, ok := topic.firstMatch[r.Partition]; !ok {
		topic.firstMatch[r.Partition] = r.Offset
	}
	topic.MatchCount++
	b.Topics[r.Topic] = topic
	b.addToClass(dlt.ComputeSignature(r.Failure), entry)
}

func (b *summaryBuilder) addToClass(signature dlt.Signature, entry Entry) {
	class, ok := b.classes[signature.ID]
	if !ok && len(b.classes) >= maxErrorClasses {
		b.OtherCount++
		return
	}
	class.Signature, class.Type = signature, entry.Type
	class.addEntry(entry)
	switch {
	case entry.Group == "" || slices.Contains(class.Groups, entry.Group):
	case len(class.Groups) < maxGroupsOfClass:
		class.Groups = slices.Concat(class.Groups, []string{entry.Group}) // a published summary shares the old slice
	default:
		class.HasMoreGroups = true
	}
	b.classes[signature.ID] = class
}

func (b *summaryBuilder) buildSummary() *Summary {
	summary := b.copyMaps()
	summary.Entries, summary.Errors = b.entries.CopyItems(), slices.Clone(b.Errors)
	summary.Classes = slices.SortedFunc(maps.Values(b.classes), func(a, b ErrorClass) int {
		return cmp.Or(cmp.Compare(b.PendingCount, a.PendingCount), cmp.Compare(b.Count, a.Count), cmp.Compare(a.ID, b.ID))
	})
	return summary
}

func truncateName(name string) string {
	if len(name) <= maxNameBytes {
		return name
	}
	return strings.Clone(name[:maxNameBytes])
}

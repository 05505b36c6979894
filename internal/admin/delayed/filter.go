package delayed

import (
	"fmt"
	"strings"
	"time"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

// Filter selects entries. Its zero value selects all.
type Filter struct {
	Topic     string // the record's topic, or the listener's topic if that is a retry topic
	Partition *int32
	Offset    *int64
	Reason    source.DelayReason

	DueFrom   time.Time // inclusive
	DueBefore time.Time // exclusive

	// ReadsLikelyPartitionsOnly bounds the search for a single record that has no entry. It misses
	// an entry from before the record's topic was recreated, or partitions were added to the queue.
	ReadsLikelyPartitionsOnly bool
}

// SelectRecord returns the filter for the entry whose [Entry.Position] is position.
func SelectRecord(position record.Position) Filter {
	return Filter{Topic: position.Topic, Partition: &position.Partition, Offset: &position.Offset}
}

// IsSingleRecord reports whether f has all coordinates of a record.
func (f Filter) IsSingleRecord() bool { return f.Topic != "" && f.Partition != nil && f.Offset != nil }

// Match reports whether f selects e. An unreadable entry has no reason and no due time.
func (f Filter) Match(e *Entry) bool {
	position := e.Position()
	if e.Err != nil && (f.Reason != 0 || !f.DueFrom.IsZero() || !f.DueBefore.IsZero()) {
		return false
	}
	return (f.Topic == "" || f.Topic == position.Topic || f.Topic == e.SourceTopic && !f.IsSingleRecord()) &&
		(f.Partition == nil || *f.Partition == position.Partition) &&
		(f.Offset == nil || *f.Offset == position.Offset) &&
		(f.Reason == 0 || f.Reason == e.Reason) &&
		(f.DueFrom.IsZero() || !e.Due.Before(f.DueFrom)) &&
		(f.DueBefore.IsZero() || e.Due.Before(f.DueBefore))
}

// FilterText is a [Filter] as the user entered it. An empty field is unset.
type FilterText struct {
	Topic              string
	Record             string // TOPIC/PARTITION@OFFSET
	Reason             string
	DueFrom, DueBefore string // as admin.ParseFutureTime reads them
}

// Parse validates t, and resolves relative times against now. Its error is an [*admin.FieldError].
func (t FilterText) Parse(now time.Time) (filter Filter, err error) {
	filter.Topic = t.Topic
	if err := topicname.Validate(t.Topic); t.Topic != "" && err != nil {
		return filter, &admin.FieldError{Field: "topic", Err: err}
	}
	if t.Record != "" {
		position, err := admin.ParsePosition(t.Record)
		if err == nil && t.Topic != "" && t.Topic != position.Topic {
			err = fmt.Errorf("it is not in the selected topic %q", t.Topic)
		}
		if err != nil {
			return filter, &admin.FieldError{Field: "record", Err: err}
		}
		filter = SelectRecord(position)
	}
	if t.Reason != "" {
		if filter.Reason, err = parseReason(t.Reason); err != nil {
			return filter, &admin.FieldError{Field: "reason", Err: err}
		}
	}
	filter.DueFrom, filter.DueBefore, err = admin.ParseTimeRange(
		admin.TimeField{Name: "due-from", Text: t.DueFrom}, admin.TimeField{Name: "due-before", Text: t.DueBefore}, now, admin.ParseFutureTime)
	return filter, err
}

// ListReasons returns every reason that this version knows, in ascending order.
func ListReasons() (reasons []source.DelayReason) {
	for reason := source.Snoozed; reason.String() != source.DelayReason(0).String(); reason++ {
		reasons = append(reasons, reason)
	}
	return reasons
}

func parseReason(text string) (source.DelayReason, error) {
	var names []string
	for _, reason := range ListReasons() {
		if strings.EqualFold(text, reason.String()) {
			return reason, nil
		}
		names = append(names, reason.String())
	}
	return 0, fmt.Errorf("%q is none of %s", text, strings.Join(names, ", "))
}

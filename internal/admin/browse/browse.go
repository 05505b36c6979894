// Package browse reads pages of a topic's records, searches for a key, and formats
// payloads as printable text. Its memory use does not depend on the topic's size.
//
//	page, err := browse.ReadPage(ctx, client, browse.Query{Topic: "orders", From: "2h"}, showPartialPage)
package browse

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/topicname"
)

const (
	// PageSize is the highest number of entries in a page.
	PageSize = 50

	hexKeyPrefix = "hex:"
)

// Query selects records, as the user entered it. Only Topic is required.
type Query struct {
	Topic     string
	Partition string
	From      string // see [scan.ParsePosition]; without From and Key, the last records of each partition
	Key       string // the whole key: text, or "hex:" and its bytes
	Cursor    string // the NextCursor of the previous page
}

// Page is the result of a query. It is immutable.
type Page struct {
	Entries    []Entry // the oldest first when browsing from a position, otherwise the newest first
	MatchCount int64   // of a key search
	NextCursor string  // empty on the last page
	Progress
}

// Entry is the summary of one record.
type Entry struct {
	record.Position
	Timestamp   time.Time
	Key, Value  string // see [FormatPreview]
	ValueBytes  int
	IsTombstone bool

	// sortTime is the highest timestamp so far in the partition, so that a page has consecutive records of each.
	sortTime time.Time
}

type parsedQuery struct {
	partition *int32
	from      scan.Position
	key       []byte
	cursor    map[int32]int64 // the next offset of the partitions that earlier pages have shown
}

// Validate returns why q is malformed, or nil.
func (q Query) Validate() error {
	_, err := q.parse(time.Now())
	return err
}

func (q Query) parse(now time.Time) (parsed parsedQuery, err error) {
	if err := topicname.Validate(q.Topic); err != nil {
		return parsed, err
	}
	if q.Partition != "" {
		partition, err := strconv.ParseUint(q.Partition, 10, 31)
		if err != nil {
			return parsed, fmt.Errorf("partition: %q is not a partition's number", q.Partition)
		}
		parsed.partition = new(int32(partition))
	}
	if q.From != "" {
		parsed.from, err = scan.ParsePosition(q.From, now)
		if err != nil {
			return parsed, fmt.Errorf("from: %w", err)
		}
	}
	parsed.key = []byte(q.Key)
	if digits, isHex := strings.CutPrefix(q.Key, hexKeyPrefix); isHex {
		parsed.key, err = hex.DecodeString(digits)
		if err != nil {
			return parsed, errors.New(`key: "hex:" must be followed by pairs of hexadecimal digits`)
		}
	}
	parsed.cursor = map[int32]int64{}
	for item := range strings.FieldsFuncSeq(q.Cursor, func(r rune) bool { return r == ',' }) {
		position, err := admin.ParsePosition(q.Topic + "/" + item)
		if err != nil {
			return parsed, fmt.Errorf("cursor: %w", err)
		}
		parsed.cursor[position.Partition] = position.Offset
	}
	return parsed, nil
}

// pageReader is the state of one call of ReadPage.
type pageReader struct {
	parsedQuery
	isKeySearch, isAscending bool

	page    Page
	entries TopList[Entry]
	timer   PublishTimer
	publish func(*Page)
}

// ReadPage runs query, and passes partial pages to publish meanwhile.
func ReadPage(ctx context.Context, client *kgo.Client, query Query, publish func(*Page)) (*Page, error) {
	parsed, err := query.parse(time.Now())
	if err != nil {
		return nil, err
	}
	r := &pageReader{parsedQuery: parsed, isKeySearch: query.Key != "", isAscending: query.Key == "" && query.From != "", publish: publish}
	r.entries = TopList[Entry]{Limit: PageSize + 1, Compare: r.compareEntries} // one more shows that a next page exists
	ranges, err := scan.ListOffsetRanges(ctx, client, query.Topic, parsed.from)
	if err != nil {
		return nil, err
	}
	partitions, err := r.selectPartitions(query.Topic, ranges)
	if err != nil {
		return nil, err
	}
	for _, partition := range partitions {
		if err := r.readPartition(ctx, client, query.Topic, partition, ranges[partition]); err != nil {
			return nil, err
		}
	}
	return r.buildPage(), nil
}

// selectPartitions returns the partitions in reading order, and narrows their ranges.
func (r *pageReader) selectPartitions(topic string, ranges map[int32]scan.OffsetRange) ([]int32, error) {
	partitions := slices.Sorted(maps.Keys(ranges))
	if r.partition != nil {
		if !slices.Contains(partitions, *r.partition) {
			return nil, fmt.Errorf("topic %q has no partition %d: it has 0 to %d", topic, *r.partition, len(partitions)-1)
		}
		partitions = []int32{*r.partition}
	} else if r.isKeySearch && len(partitions) > 0 { // the default partitioner's choice is read first
		i := kgo.StickyKeyPartitioner(nil).ForTopic(topic).Partition(&kgo.Record{Key: r.key}, len(partitions))
		partitions[0], partitions[i] = partitions[i], partitions[0]
	}
	for _, partition := range partitions {
		offsets := ranges[partition]
		if next, ok := r.cursor[partition]; ok {
			offsets.Start = min(next, offsets.End)
		} else if !r.isKeySearch && !r.isAscending {
			offsets.Start = max(offsets.Start, offsets.End-int64(min(PageSize, 2*PageSize/len(partitions)+2)))
		}
		ranges[partition] = offsets
		r.page.TotalCount += offsets.End - offsets.Start
	}
	return partitions, nil
}

func (r *pageReader) readPartition(ctx context.Context, client *kgo.Client, topic string, partition int32, offsets scan.OffsetRange) error {
	var sortTime time.Time
	baseCount, entryCount := r.page.ReadCount, 0
	for fetched, err := range scan.ReadRecords(ctx, client, topic, map[int32]scan.OffsetRange{partition: offsets}) {
		if err != nil {
			return err
		}
		if !r.isKeySearch || fetched.Key != nil && bytes.Equal(fetched.Key, r.key) {
			if fetched.Timestamp.After(sortTime) {
				sortTime = fetched.Timestamp
			}
			r.entries.Add(Entry{
				Position:  record.Position{Topic: topic, Partition: partition, Offset: fetched.Offset},
				Timestamp: fetched.Timestamp, sortTime: sortTime,
				Key: FormatPreview(fetched.Key), Value: FormatPreview(fetched.Value), ValueBytes: len(fetched.Value), IsTombstone: fetched.Value == nil,
			})
			r.page.MatchCount++
			entryCount++
		}
		if r.isAscending && entryCount > PageSize {
			break
		}
		r.page.ReadCount = baseCount + fetched.Offset + 1 - offsets.Start
		if r.timer.IsDue() {
			r.publish(r.buildPage())
		}
	}
	r.page.ReadCount = baseCount + offsets.End - offsets.Start
	return nil
}

func (r *pageReader) compareEntries(a, b Entry) int {
	order := cmp.Or(a.sortTime.Compare(b.sortTime), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	if r.isAscending {
		return order
	}
	return -order
}

func (r *pageReader) buildPage() *Page {
	page, entries := r.page, r.entries.CopyItems()
	page.Entries = entries[:min(len(entries), PageSize)]
	if !r.isAscending || len(entries) <= PageSize {
		return &page
	}
	cursor := maps.Clone(r.cursor)
	for _, entry := range page.Entries {
		cursor[entry.Partition] = entry.Offset + 1
	}
	var items []string
	for _, partition := range slices.Sorted(maps.Keys(cursor)) {
		items = append(items, fmt.Sprintf("%d@%d", partition, cursor[partition]))
	}
	page.NextCursor = strings.Join(items, ",")
	return &page
}

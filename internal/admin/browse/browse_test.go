package browse

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
)

func TestPagesShowEachRecordOnceDespiteUnorderedTimestamps(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, random := c.NewTopic(3), rand.New(rand.NewPCG(1, 2))
	records := make([]*kgo.Record, 4*PageSize)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: random.Int32N(3), Timestamp: time.Now().Add(time.Duration(i-random.IntN(40)-1000) * time.Second)}
	}
	c.Produce(records...)
	next, query := map[int32]int64{}, Query{Topic: topic, From: "earliest"}
	for pageIndex := range 4 {
		page, err := ReadPage(t.Context(), c.Client, query, func(*Page) {})
		if err != nil || len(page.Entries) != PageSize || (page.NextCursor == "") != (pageIndex == 3) {
			t.Fatalf("page %d is %+v, with the error %v", pageIndex, page, err)
		}
		for _, entry := range page.Entries {
			if entry.Offset != next[entry.Partition] {
				t.Fatalf("got %v, expected offset %d", entry.Position, next[entry.Partition])
			}
			next[entry.Partition]++
		}
		query.Cursor = page.NextCursor
	}
}

func TestKeySearchCountsAllAndKeepsNewest(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(3)
	var records []*kgo.Record
	for i := range 300 {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(i % 3), Key: []byte{0xff, byte(i % 2)}, Timestamp: time.Now().Add(time.Duration(i-1000) * time.Second)})
	}
	c.Produce(records...)
	var partial *Page
	page, err := ReadPage(t.Context(), c.Client, Query{Topic: topic, Key: "hex:ff01"}, func(p *Page) { partial = p })
	if err != nil {
		t.Fatal(err)
	}
	if newest := page.Entries[0]; page.MatchCount != 150 || len(page.Entries) != PageSize || newest.Partition != 2 || newest.Offset != 99 || newest.Key != "hex:ff01" {
		t.Errorf("%d matches and %d entries, the first %+v", page.MatchCount, len(page.Entries), newest)
	}
	if partial == nil || partial.TotalCount != 300 || page.ReadCount != 300 {
		t.Errorf("the partial page is %+v, and the final progress %+v", partial, page.Progress)
	}
}

func TestFormatPayload(t *testing.T) {
	deep := strings.Repeat("[", 40) + strings.Repeat("]", 40)
	for data, expected := range map[string]Payload{
		"":                      {Format: "empty"},
		`{"a":1e999}`:           {Format: "JSON", Text: "{\n  \"a\": 1e999\n}"},
		`{"a":1} trailing`:      {Format: "text", Text: `{"a":1} trailing`},
		"a\r\n\x1b[0m\u202e":    {Format: "text", Text: "a\n\\x1b[0m\\u202e"},
		deep:                    {Format: "text", Text: deep},
		strings.Repeat("€", 40): {Format: "text", Text: strings.Repeat("€", 33), IsTruncated: true},
	} {
		expected.ByteCount = len(data)
		if actual := FormatPayload([]byte(data), 100); actual != expected {
			t.Errorf("%q is %+v, expected %+v", data, actual, expected)
		}
	}
	if framed := FormatPayload([]byte{0, 0, 0, 1, 2, 9}, 100); framed.Format != "binary" || *framed.SchemaID != 258 {
		t.Errorf("a value with a schema ID is %+v", framed)
	}
}

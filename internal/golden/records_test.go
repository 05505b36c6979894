package golden_test

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// formatRecords returns the text of a .records file: one field a line, with bytes
// as a Go string literal or null.
func formatRecords(records ...*kgo.Record) string {
	var text strings.Builder
	for _, r := range records {
		fmt.Fprintf(&text, "partition %d\nkey %s\nvalue %s\n", r.Partition, quoteBytes(r.Key), quoteBytes(r.Value))
		for _, h := range r.Headers {
			fmt.Fprintf(&text, "header %s %s\n", h.Key, quoteBytes(h.Value))
		}
	}
	return text.String()
}

func quoteBytes(data []byte) string {
	if data == nil {
		return "null"
	}
	return strconv.QuoteToASCII(string(data))
}

func (f *fixture) unquoteBytes(literal string) []byte {
	if literal == "null" {
		return nil
	}
	text, err := strconv.Unquote(literal)
	f.requireNoError(err)
	return []byte(text)
}

// readGoldenRecords returns the records of a .records file, addressed to topic.
func (f *fixture) readGoldenRecords(name, topic string) (records []*kgo.Record) {
	var record *kgo.Record
	for line := range strings.Lines(f.readGolden(name)) {
		switch field, content, _ := strings.Cut(strings.TrimSpace(line), " "); field {
		case "partition":
			record = &kgo.Record{Topic: topic}
			records = append(records, record)
			_, err := fmt.Sscan(content, &record.Partition)
			f.requireNoError(err)
		case "key":
			record.Key = f.unquoteBytes(content)
		case "value":
			record.Value = f.unquoteBytes(content)
		case "header":
			key, value, _ := strings.Cut(content, " ")
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: key, Value: f.unquoteBytes(value)})
		}
	}
	return records
}

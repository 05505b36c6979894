package produce

import (
	"bytes"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// recordParser converts lines to records. It does no I/O.
type recordParser struct {
	config     Config
	timestamps *timestampPolicy // nil unless config.KeepTimestamps is set
}

// parseLine returns a record that may share memory with line, or nil for a blank line of text.
func (p *recordParser) parseLine(line []byte) (*kgo.Record, error) {
	if p.config.Format.isText() {
		if err := validateText(line); err != nil {
			return nil, err
		}
		line = bytes.TrimPrefix(line, []byte("\ufeff")) // concatenated files have one each
		if len(bytes.TrimSpace(line)) == 0 {
			return nil, nil
		}
	}
	record := kgo.Record{Topic: p.config.Topic, Partition: p.config.Partition, Key: p.config.Key, Value: line, Headers: p.config.Headers}
	if p.config.Format == FormatJSON {
		return &record, p.parseJSON(line, &record)
	}
	if p.config.KeySeparator != "" {
		var found bool
		record.Key, record.Value, found = bytes.Cut(line, []byte(p.config.KeySeparator))
		if !found {
			return nil, fmt.Errorf("it has no key separator %q", p.config.KeySeparator)
		}
	}
	return &record, nil
}

func (p *recordParser) parseJSON(line []byte, record *kgo.Record) error {
	parsed, err := parseJSONRecord(bytes.TrimSpace(line))
	if err == nil {
		err = parsed.copyContent(record)
	}
	if err == nil && p.timestamps != nil {
		record.Timestamp, err = p.timestamps.readTimestamp(parsed, time.Now())
	}
	return err
}

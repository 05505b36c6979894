package produce

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/scan"
)

// timestampPolicy is the configuration of a topic that decides which record
// timestamps it keeps.
type timestampPolicy struct {
	topic   string
	configs kafka.Configs
}

// fetchTimestampPolicy fails if the topic overwrites timestamps.
func fetchTimestampPolicy(ctx context.Context, client *kgo.Client, topic string) (*timestampPolicy, error) {
	configs, err := kafka.FetchTopicConfigs(ctx, client, topic)
	if err != nil {
		return nil, fmt.Errorf("%w: reading the retention of topic %q needs DescribeConfigs: %w", ErrTimestamp, topic, kafka.ClassifyError(err))
	}
	if configs.Value("message.timestamp.type") == "LogAppendTime" {
		return nil, fmt.Errorf("%w: topic %q has message.timestamp.type=LogAppendTime and overwrites timestamps: set CreateTime", ErrTimestamp, topic)
	}
	return &timestampPolicy{topic, configs}, nil
}

// readTimestamp returns the timestamp of record. It fails if the broker would
// reject it, or would accept the record and delete it as expired.
func (p *timestampPolicy) readTimestamp(record jsonRecord, now time.Time) (time.Time, error) {
	member := record.Timestamp
	if member == nil {
		member = record.Time
	}
	text, err := recordjson.ParseBytes(member)
	if err == nil && text == nil {
		return time.Time{}, fmt.Errorf(`it has no "timestamp" or "time": %w`, ErrTimestamp)
	}
	recordTime, err := scan.ParseTimestamp(string(text), now)
	if err != nil {
		return time.Time{}, errors.New("the timestamp is neither a time such as 2026-03-01T14:00:00Z nor epoch milliseconds")
	}
	ageMillis := now.UnixMilli() - recordTime.UnixMilli()
	var config, consequence string
	switch {
	case strings.Contains(p.configs.Value("cleanup.policy"), "delete") && p.exceedsLimit("retention.ms", ageMillis):
		config, consequence = "retention.ms", "delete the record as expired"
	case p.exceedsLimit("message.timestamp.before.max.ms", ageMillis):
		config, consequence = "message.timestamp.before.max.ms", "reject it"
	case p.exceedsLimit("message.timestamp.after.max.ms", -ageMillis):
		config, consequence = "message.timestamp.after.max.ms", "reject it"
	default:
		return recordTime, nil
	}
	return time.Time{}, fmt.Errorf("%w: the timestamp is %s, and topic %q with %s=%s would %s: raise that limit",
		ErrTimestamp, recordjson.FormatTimestamp(recordTime), p.topic, config, p.configs.Value(config), consequence)
}

// exceedsLimit reports whether millis is above the named limit. An absent or negative limit is never exceeded.
func (p *timestampPolicy) exceedsLimit(config string, millis int64) bool {
	limit, err := strconv.ParseInt(p.configs.Value(config), 10, 64)
	return err == nil && limit >= 0 && millis > limit
}

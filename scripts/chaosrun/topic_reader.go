//go:build unix

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const groupHeader = "kafka_dlt-original-consumer-group"

// readTopic returns all current records of topic, or none if it does not exist.
func (c *cluster) readTopic(ctx context.Context, topic string) ([]*kgo.Record, error) {
	return mapTopic(ctx, c, topic, func(r *kgo.Record) *kgo.Record { return r })
}

// mapTopic is readTopic that keeps only the result of convert for each record. It waits for the
// end of open transactions, and omits aborted records.
func mapTopic[T any](ctx context.Context, c *cluster, topic string, convert func(*kgo.Record) T) (results []T, err error) {
	err = retryUntilSuccess(ctx, "reading "+topic, func(ctx context.Context) error {
		results = nil
		ends, err := c.admin.ListEndOffsets(ctx, topic)
		if err = errors.Join(err, ends.Error()); err != nil {
			return ignoreErrors(err, kerr.UnknownTopicOrPartition)
		}
		remaining, starts := map[int32]int64{}, map[int32]kgo.Offset{}
		ends.Each(func(o kadm.ListedOffset) {
			if o.Offset > 0 {
				remaining[o.Partition], starts[o.Partition] = o.Offset, kgo.NewOffset().AtStart()
			}
		})
		reader, err := c.newClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}),
			kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(200*time.Millisecond), kgo.BrokerMaxReadBytes(1<<30))
		if err != nil {
			return err
		}
		defer reader.Close()
		for len(remaining) > 0 {
			fetches := reader.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			for r := range fetches.RecordsAll() {
				if !r.Attrs.IsControl() {
					results = append(results, convert(r))
				}
				if r.Offset+1 >= remaining[r.Partition] {
					delete(remaining, r.Partition)
				}
			}
		}
		return nil
	})
	return results, err
}

// readReplies returns the record ID of each reply in topic, or the largest ID for an altered one.
func (c *cluster) readReplies(ctx context.Context, topic string) ([]uint32, error) {
	return mapTopic(ctx, c, topic, func(reply *kgo.Record) uint32 {
		id, _, intact := decodePayload(reply.Value)
		if !intact {
			return math.MaxUint32
		}
		return id
	})
}

func findHeader(r *kgo.Record, key string) string {
	if i := slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == key }); i >= 0 {
		return string(r.Headers[i].Value)
	}
	return ""
}

// isFromGroup reports whether group wrote deadLetter. A batch job's group ID contains its name,
// hence the substring match.
func isFromGroup(group string, deadLetter *kgo.Record) bool {
	return strings.Contains(findHeader(deadLetter, groupHeader), group)
}

// parseDeadLetters returns the dead letters of group in records, identified by Spring's headers.
func parseDeadLetters(group string, records []*kgo.Record) (deadLetters []check.DeadLetter) {
	for _, r := range records {
		if isFromGroup(group, r) {
			id, _, intact := decodePayload(r.Value)
			deadLetters = append(deadLetters, check.DeadLetter{
				Record: id, Intact: intact, At: check.Time(r.Timestamp.UnixNano()), Reason: findHeader(r, "kafka_dlt-exception-fqcn"),
			})
		}
	}
	return deadLetters
}

// parseCommits returns the commits of group, in order, from log, the records of __consumer_offsets.
func parseCommits(group string, log []*kgo.Record, streams []check.Stream) (commits []check.Commit, err error) {
	for _, r := range log {
		if r.Value == nil || len(r.Key) < 2 || binary.BigEndian.Uint16(r.Key) > 1 {
			continue
		}
		var key kmsg.OffsetCommitKey
		var value kmsg.OffsetCommitValue
		if err := errors.Join(key.ReadFrom(r.Key), value.ReadFrom(r.Value)); err != nil {
			return nil, err
		}
		if key.Group != group {
			continue
		}
		matches := func(s check.Stream) bool {
			return s.Topic == key.Topic && s.Partition == key.Partition && (s.TopicID == value.TopicID || value.TopicID == [16]byte{})
		}
		stream := slices.IndexFunc(streams, matches)
		if stream < 0 {
			return nil, fmt.Errorf("a commit of group %s has an unknown ID for topic %s", group, key.Topic)
		}
		if slices.ContainsFunc(streams[stream+1:], matches) {
			continue // a transaction may store no topic ID, and this topic was recreated
		}
		at := check.Time(time.UnixMilli(value.CommitTimestamp).UnixNano())
		commits = append(commits, check.Commit{Stream: int32(stream), Offset: value.Offset, At: at})
	}
	return commits, nil
}

// parseOffsetRange returns the inclusive range of source offsets that the dead letter l covers. The
// parts of a split dead letter are written in order, so the range is empty for all but the last.
func parseOffsetRange(l *kgo.Record) (first, last int64) {
	var id string
	var index, count int
	if _, err := fmt.Sscanf(findHeader(l, "hark_dlt-part"), "1 %s %d %d", &id, &index, &count); err == nil && index < count-1 {
		return 0, -1
	}
	if _, err := fmt.Sscanf(findHeader(l, "hark_unreadable-offsets"), "%d-%d", &first, &last); err == nil {
		return first, last
	}
	first = int64(binary.BigEndian.Uint64([]byte(findHeader(l, "kafka_dlt-original-offset"))))
	return first, first
}

// Package stuck finds a group's oldest unsettled records, and has one dead-lettered.
//
//	records, err := stuck.ListRecords(ctx, client, group)
//	result, err := stuck.Skip(ctx, stuck.SkipRequest{Group: group.Name, Record: records[0].Position}, opts...)
package stuck

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/delayed"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/control"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const (
	listTimeout = 10 * time.Second

	// These bound the reads that stand in for the members' reports.
	maxProbedPartitions = 32
	maxQueueOffsets     = 50_000
)

// Record is an unsettled record of a group.
type Record struct {
	record.Position

	// IsReported says that a member has reported the record. Otherwise it was found in
	// the log, AgeMillis counts from its timestamp, and Attempts is zero unless it is running.
	IsReported bool `json:"reported"`

	AgeMillis int64              `json:"ageMs"`
	Attempts  int                `json:"attempts,omitempty"`
	State     source.RecordState `json:"state,omitempty"`
	Host      string             `json:"host,omitempty"` // of the member
	IsStuck   bool               `json:"stuck"`
}

// ListRecords returns the records that the members of group report, oldest first. If
// they report none, it returns the oldest of those at the group's offsets and those
// that run under a lease, if there is one. What an ACL hides is treated as absent.
func ListRecords(ctx context.Context, client *kgo.Client, group *groups.Group) ([]Record, error) {
	if group.Type != groups.Share && group.Type != groups.Consumer {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	records, err := readReports(ctx, client, group.Name)
	if err != nil {
		return nil, err
	}
	isReported := len(records) > 0
	if !isReported {
		var leased []Record
		records = probeOffsets(ctx, client, group)
		leased, err = findLeased(ctx, client, group)
		records = append(records, leased...)
	}
	slices.SortStableFunc(records, func(a, b Record) int { return cmp.Compare(b.AgeMillis, a.AgeMillis) })
	if !isReported {
		records = records[:min(len(records), 1)]
	}
	return records, err
}

func ignoreAbsence(err error) error {
	if kafka.IsAny(err, record.ErrAuthorization, control.ErrMissing, scan.ErrNoTopic, delayed.ErrNoQueue) {
		return nil
	}
	return err
}

// readReports returns the records of each member's latest report, unless that has expired.
func readReports(ctx context.Context, client *kgo.Client, group string) (records []Record, _ error) {
	now := time.Now()
	messages, err := control.NewTopic(group, kafka.NewRouter(client), kafka.Decompressor(client), nil).ReadSince(ctx, now.Add(-control.ReportLifetime))
	isSeen := map[string]bool{}
	for _, message := range slices.Backward(messages) {
		if message.Type != control.TypeReport || isSeen[message.ID] {
			continue
		}
		isSeen[message.ID] = true
		for _, r := range message.Records {
			records = append(records, Record{
				Position: r.Position, IsReported: true, AgeMillis: r.AgeMillis + computeAge(message.Timestamp, now),
				Attempts: r.Attempts, State: r.State, Host: message.Host, IsStuck: r.IsStuck,
			})
		}
	}
	return records, ignoreAbsence(err)
}

func computeAge(timestamp, now time.Time) (millis int64) {
	return max(now.Sub(timestamp).Milliseconds(), 0)
}

// probeOffsets returns the record at the group's offset in the partitions that are
// furthest behind. It omits those that it cannot read, and those with no lag: the start
// offset that Kafka 4.1 reports for a share partition may be that of a settled record.
func probeOffsets(ctx context.Context, client *kgo.Client, group *groups.Group) (records []Record) {
	partitions := slices.DeleteFunc(slices.Clone(group.Partitions), func(p groups.Partition) bool {
		return p.Offset == nil || p.End == nil || *p.Offset >= *p.End || p.Lag == nil || *p.Lag <= 0
	})
	if len(partitions) == 0 {
		return nil
	}
	slices.SortStableFunc(partitions, func(a, b groups.Partition) int { return cmp.Compare(*b.End-*b.Offset, *a.End-*a.Offset) })
	metadata, _ := kafka.FetchMetadata(ctx, client, group.Topics...)
	leaders := metadata.Leaders()
	for _, p := range partitions[:min(len(partitions), maxProbedPartitions)] {
		name := record.TopicPartition{Topic: p.Topic, Partition: p.Partition}
		leader, ok := leaders[name]
		if !ok || leader.Broker < 0 {
			continue
		}
		query := kafka.FetchQuery{TopicPartition: name, Offset: *p.Offset, MaxBytes: 1, Isolation: kafka.ReadCommitted}
		result, err := kafka.FetchPartition(ctx, client.Broker(int(leader.Broker)), query)
		if err != nil || result.Partition == nil {
			continue
		}
		options := kgo.ProcessFetchPartitionOpts{Topic: p.Topic, Partition: p.Partition, Offset: *p.Offset, IsolationLevel: kgo.ReadCommitted()}
		if decoded, _ := kgo.ProcessFetchPartition(options, result.Partition, kafka.Decompressor(client), nil); len(decoded.Records) > 0 {
			first := decoded.Records[0]
			records = append(records, Record{
				Position:  record.Position{Topic: p.Topic, Partition: p.Partition, Offset: first.Offset},
				AgeMillis: computeAge(first.Timestamp, time.Now()),
			})
		}
	}
	return records
}

// findLeased returns the records that run under a lease, which the group's offsets
// have passed. It reads only queue topics that are short.
func findLeased(ctx context.Context, client *kgo.Client, group *groups.Group) (records []Record, _ error) {
	if len(group.Members) == 0 {
		return nil, nil
	}
	var errs []error
	for _, topic := range group.Topics {
		offsetCount, err := delayed.CountOffsets(ctx, client, group.Name, topic)
		if err != nil || offsetCount == 0 || offsetCount > maxQueueOffsets {
			errs = append(errs, ignoreAbsence(err))
			continue
		}
		now := time.Now()
		for entry, err := range delayed.Scan(ctx, client, group.Name, delayed.Filter{Topic: topic}) {
			if err != nil {
				errs = append(errs, ignoreAbsence(err))
			} else if entry.IsRunning(now) {
				records = append(records, Record{
					Position: entry.Position(), AgeMillis: computeAge(entry.Record.Timestamp, now), Attempts: entry.FailureCount() + 1, State: source.RecordRunning,
				})
			}
		}
	}
	return records, errors.Join(errs...)
}

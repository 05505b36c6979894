package share

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

// inspector examines one partition on its leader without acquiring records. It
// has its own connection, so that a throttle time or a cancellation does not
// affect the member's share session. One goroutine uses it.
type inspector struct {
	client *kgo.Client
	broker *kgo.Broker
	group  string
	name   listener.TopicPartition

	// A share session under a member ID that owns no lock; see openSession.
	memberID string
	epoch    int32
}

// newInspector keeps the member's client ID, and with it the member's quota.
func (g *groupClient) newInspector(broker int32, name listener.TopicPartition) (*inspector, error) {
	cl, err := kgo.NewClient(g.client.Opts()...)
	if err != nil {
		return nil, err
	}
	return &inspector{client: cl, broker: cl.Broker(int(broker)), group: g.id, name: name, memberID: newMemberID()}, nil
}

func (i *inspector) close() { i.client.Close() }

// logRead is the result of a plain Fetch. batches is empty at the end of the
// log, outside of it, and when throttleTime is positive.
type logRead struct {
	offset       int64
	batches      []byte
	aborted      []kmsg.FetchResponseTopicPartitionAbortedTransaction
	throttleTime time.Duration
}

// readLog reads maxBytes from offset on, and at least one batch.
func (i *inspector) readLog(ctx context.Context, offset int64, maxBytes int32) (logRead, error) {
	result, err := kafka.FetchPartition(ctx, i.broker, kafka.FetchQuery{
		TopicPartition: i.name, Offset: offset, MaxBytes: maxBytes, Isolation: kafka.ReadCommitted,
	})
	if err != nil {
		return logRead{}, err
	}
	read := logRead{offset: offset}
	if p := result.Partition; p != nil {
		if p.ErrorCode != 0 && p.ErrorCode != kerr.OffsetOutOfRange.Code {
			return logRead{}, kerr.ErrorForCode(p.ErrorCode)
		}
		read.batches, read.aborted = p.RecordBatches, p.AbortedTransactions
	}
	if len(read.batches) == 0 {
		read.throttleTime = result.ThrottleTime
	}
	return read, nil
}

// openSession opens a share session with no partitions, for isBelowStart. When
// the connection of a group's last session on a broker closes, the broker drops
// its copy of the group's state, and reads it from the share coordinator again.
func (i *inspector) openSession(ctx context.Context) error {
	req := kmsg.NewPtrShareFetchRequest()
	req.GroupID, req.MemberID = &i.group, &i.memberID
	resp, err := req.RequestWith(ctx, i.broker)
	if err != nil {
		return err
	}
	i.epoch = 1
	return kafka.ResponseError(resp.ErrorCode, resp.ErrorMessage)
}

// isBelowStart reports whether offset is below the start offset that the leader
// has in memory, which DescribeShareGroupOffsets trails by one acknowledgment.
// The leader ignores a release below its start offset. It rejects any other
// from a member that owns no lock, so the request changes nothing.
func (i *inspector) isBelowStart(ctx context.Context, topicID [16]byte, offset int64) (bool, error) {
	req := kmsg.NewPtrShareAcknowledgeRequest()
	req.GroupID, req.MemberID, req.ShareSessionEpoch = &i.group, &i.memberID, i.epoch
	req.Topics = encodeAckTopics(map[partitionID][]ackRange{{topicID, i.name.Partition}: {{first: offset, last: offset, ackType: ack.Release}}})
	resp, err := req.RequestWith(ctx, i.broker)
	if err == nil {
		err = kafka.ResponseError(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return false, err
	}
	i.epoch++
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return false, fmt.Errorf("ShareAcknowledge response has no entry for partition %s", i.name)
	}
	err = kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	if kafka.IsAny(err, kerr.InvalidRecordState, kerr.InvalidRequest) {
		return false, nil
	}
	return err == nil, err
}

// findStartOffset returns the leader's start offset if it is within bounds, and else bounds.end.
func (i *inspector) findStartOffset(ctx context.Context, topicID [16]byte, bounds offsetRange) (int64, error) {
	if err := i.openSession(ctx); err != nil {
		return 0, err
	}
	// The first test is at the end, which decides a partition that has caught up.
	for offset := bounds.end - 1; bounds.first < bounds.end; offset = bounds.first + (bounds.end-bounds.first)/2 {
		isBelow, err := i.isBelowStart(ctx, topicID, offset)
		switch {
		case err != nil:
			return 0, err
		case isBelow:
			bounds.first = offset + 1
		default:
			bounds.end = offset
		}
	}
	return bounds.first, nil
}

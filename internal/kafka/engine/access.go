package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
)

// NewRouter returns a router on conn that applies timeout to each request, starting
// after any throttle time.
func NewRouter(conn Conn, timeout time.Duration) kafka.Router {
	send := kafka.Router(conn.Request).WithTimeout(timeout)
	return func(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
		if err := conn.WaitForThrottle(ctx, broker, req); err != nil {
			return nil, err
		}
		return send(ctx, broker, req)
	}
}

// CheckTopicAccess returns kerr.TopicAuthorizationFailed, and the topic, if one of topics
// may not be read. A broker checks that before the offset and the partition's leadership.
func CheckTopicAccess(ctx context.Context, router kafka.Router, topics ...string) (deniedTopic string, err error) {
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes = 1
	for _, topic := range topics {
		p := kmsg.NewFetchRequestTopicPartition()
		p.FetchOffset = math.MaxInt64
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}})
	}
	resp, err := router.Request(ctx, kafka.CapVersion(req, kafka.MaxFetchVersionByName))
	if err != nil {
		return "", err
	}
	for _, t := range resp.(*kmsg.FetchResponse).Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == kerr.TopicAuthorizationFailed.Code {
				return t.Topic, kerr.TopicAuthorizationFailed
			}
		}
	}
	return "", nil
}

// CheckGroupType returns an error if group exists and is not a consumer group.
// coordinator sends requests to its coordinator.
func CheckGroupType(ctx context.Context, coordinator kmsg.Requestor, group string) error {
	req := kmsg.NewPtrListGroupsRequest()
	req.TypesFilter = []string{"share", "streams"}
	resp, err := req.RequestWith(ctx, coordinator)
	if err != nil {
		return err
	}
	for _, g := range resp.Groups {
		if g.Group == group && slices.Contains(req.TypesFilter, g.GroupType) {
			return fmt.Errorf("%w: it is a %s group: choose another ID", record.ErrGroupKind, g.GroupType)
		}
	}
	return nil
}

// CheckGroupAccess returns an error if the client could not join group as a consumer.
// It does not wait for a rebalance, and creates no group: the coordinator authorizes a
// heartbeat before it looks for the member.
func CheckGroupAccess(ctx context.Context, router kafka.Router, group string) error {
	broker, err := kafka.NewCoordinatorCache(group, router.Request).Find(ctx)
	if err != nil {
		return err
	}
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group, req.Generation = group, -1
	resp, err := req.RequestWith(ctx, router.Broker(broker))
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); errors.Is(err, kerr.GroupAuthorizationFailed) {
		return err
	}
	return CheckGroupType(ctx, router.Broker(broker), group)
}

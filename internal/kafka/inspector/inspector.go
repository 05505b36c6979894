// Package inspector implements [source.TopicInspector] on either engine.
package inspector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/topicadmin"
	"github.com/hark-go/hark/internal/source"
)

const (
	requestTimeout = 15 * time.Second
	closeTimeout   = time.Second
)

// NewConnector returns a listener's Wiring.ConnectInspector. A nil clientEngine is franz-go.
func NewConnector(clientEngine engine.Engine, cluster engine.Cluster) func(context.Context) (source.TopicInspector, error) {
	if clientEngine == nil {
		clientEngine = engine.Franz{}
	}
	return func(ctx context.Context) (source.TopicInspector, error) {
		conn, err := clientEngine.InternalDriver().Connect(ctx, cluster, engine.Group{}, nil)
		if err != nil {
			return nil, err
		}
		return inspector{conn, kafka.Router(conn.Request).WithTimeout(requestTimeout), cluster}, nil
	}
}

// inspector has no mutable state.
type inspector struct {
	conn    engine.Conn
	router  kafka.Router // on conn
	cluster engine.Cluster
}

func (i inspector) CheckRetention(ctx context.Context, specs []source.TopicSpec) (map[string]error, error) {
	return topicadmin.CheckRetention(ctx, i.router, specs)
}

func (i inspector) ListTopics(ctx context.Context) ([]string, error) {
	metadata, err := kafka.FetchAllMetadata(ctx, i.router)
	if err != nil {
		return nil, fmt.Errorf("listing topics: %w", err)
	}
	var names []string
	for _, topic := range metadata.Topics {
		names = append(names, *topic.Topic)
	}
	return names, nil
}

// HasGroup uses ListGroups, because DescribeGroups omits KIP-848 groups.
func (i inspector) HasGroup(ctx context.Context, group string) (bool, error) {
	coordinator, err := kafka.NewCoordinatorCache(group, i.router.Request).Find(ctx)
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		return false, nil
	}
	var resp *kmsg.ListGroupsResponse
	if err == nil {
		resp, err = kmsg.NewPtrListGroupsRequest().RequestWith(ctx, i.router.Broker(coordinator))
	}
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return false, fmt.Errorf("looking up group %q: %w", group, err)
	}
	return slices.ContainsFunc(resp.Groups, func(listed kmsg.ListGroupsResponseGroup) bool { return listed.Group == group }), nil
}

func (i inspector) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = i.conn.Close(ctx) // it has no group to leave
}

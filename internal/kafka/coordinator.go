package kafka

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CoordinatorCache caches the ID of a group's coordinator, and is safe for concurrent
// use. It replaces kgo's cache, which a NOT_COORDINATOR response to a share
// heartbeat does not invalidate.
type CoordinatorCache struct {
	key             string // a group or a transactional ID
	keyType         int8
	sendToAnyBroker func(context.Context, kmsg.Request) (kmsg.Response, error)
	brokerID        atomic.Pointer[int32]
}

// NewCoordinatorCache returns a cache that sends FindCoordinator through sendToAnyBroker.
func NewCoordinatorCache(group string, sendToAnyBroker func(context.Context, kmsg.Request) (kmsg.Response, error)) *CoordinatorCache {
	return &CoordinatorCache{key: group, sendToAnyBroker: sendToAnyBroker}
}

// NewTransactionCoordinatorCache is [NewCoordinatorCache] for the coordinator of a transactional ID.
func NewTransactionCoordinatorCache(id string, sendToAnyBroker func(context.Context, kmsg.Request) (kmsg.Response, error)) *CoordinatorCache {
	return &CoordinatorCache{key: id, keyType: 1, sendToAnyBroker: sendToAnyBroker}
}

// Find returns the coordinator's broker ID. It sends a request only if none is
// cached.
func (c *CoordinatorCache) Find(ctx context.Context) (int32, error) {
	if id := c.brokerID.Load(); id != nil {
		return *id, nil
	}
	req := kmsg.NewPtrFindCoordinatorRequest()
	req.CoordinatorKey, req.CoordinatorType = c.key, c.keyType
	resp, err := c.sendToAnyBroker(ctx, CapVersion(req, 3))
	if err == nil {
		found := resp.(*kmsg.FindCoordinatorResponse)
		if err = kerr.ErrorForCode(found.ErrorCode); err == nil {
			c.brokerID.Store(&found.NodeID)
			return found.NodeID, nil
		}
	}
	return 0, fmt.Errorf("finding the coordinator: %w", err)
}

// Invalidate invalidates the cache. Call it after a request to the coordinator has
// failed.
func (c *CoordinatorCache) Invalidate() { c.brokerID.Store(nil) }

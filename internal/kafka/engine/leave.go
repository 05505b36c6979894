package engine

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/retry"
)

const (
	// leaveGracePeriod is the least time that a member gets to leave. A final commit
	// can use up the timeout of a stop, and a member that does not leave blocks
	// every rebalance until its session expires.
	leaveGracePeriod = 3 * time.Second

	maxLeaveAttempts = 5
)

// WithLeaveGracePeriod returns a context that ends once ctx has ended and
// leaveGracePeriod has passed.
func WithLeaveGracePeriod(ctx context.Context) (context.Context, context.CancelFunc) {
	leaveCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	timer := time.AfterFunc(leaveGracePeriod, func() {
		select {
		case <-ctx.Done():
			cancel()
		case <-leaveCtx.Done():
		}
	})
	return leaveCtx, func() {
		timer.Stop()
		cancel()
	}
}

// SendLeaveGroup removes memberID from group, even while its JoinGroup or
// SyncGroup is pending. coordinator routes requests to the group's coordinator.
// The error is kerr.UnknownMemberID if memberID is not in the group.
func SendLeaveGroup(ctx context.Context, coordinator kmsg.Requestor, group, memberID string) error {
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group, req.MemberID = group, memberID
	req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: memberID}}
	policy := retry.Policy{IsPermanent: isPermanentBrokerError, MaxAttempts: maxLeaveAttempts}
	return retry.LastError(retry.Do(ctx, policy, func(ctx context.Context) error {
		resp, err := req.RequestWith(ctx, coordinator)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err == nil && len(resp.Members) > 0 {
			err = kerr.ErrorForCode(resp.Members[0].ErrorCode)
		}
		return err
	}))
}

// isPermanentBrokerError reports whether err is an error code that a retry would repeat.
func isPermanentBrokerError(err error) bool {
	brokerErr, ok := errors.AsType[*kerr.Error](err)
	return ok && !brokerErr.Retriable
}

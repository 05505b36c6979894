package kafkatest

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxLeaveDelay bounds the wait for a leader that sends no SyncGroup.
const maxLeaveDelay = time.Second

// delayLeaveDuringSync holds a LeaveGroup until its group's SyncGroup phase is
// over. Unlike Apache Kafka, kfake miscounts the joining members when one leaves
// with a SyncGroup pending, and the next rebalance then lasts its whole timeout.
func delayLeaveDuringSync(fake *kfake.Cluster) {
	fake.ControlKey(kmsg.LeaveGroup.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		fake.SleepControl(func() {
			ctx, cancel := context.WithTimeout(context.Background(), maxLeaveDelay)
			defer cancel()
			_, _ = fake.WaitGroupInfo(ctx, req.(*kmsg.LeaveGroupRequest).Group, func(group *kfake.GroupInfo) bool {
				return group == nil || group.State != "CompletingRebalance"
			})
		})
		return nil, nil, false
	})
}

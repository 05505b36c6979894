package groups

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestOperationTimeoutExcludesThrottleTime(t *testing.T) {
	t.Parallel()
	for _, throttleTime := range []time.Duration{0, 5 * operationTimeout} {
		synctest.Test(t, func(t *testing.T) {
			client, startTime := new(Client), time.Now()
			ctx, cancel := client.withTimeout(t.Context())
			defer cancel()
			derived, cancelDerived := context.WithCancel(ctx)
			defer cancelDerived()
			client.throttle.Extend(throttleTime)
			<-derived.Done()
			if elapsed := time.Since(startTime); elapsed != throttleTime+operationTimeout || !errors.Is(derived.Err(), context.DeadlineExceeded) {
				t.Errorf("throttle time %v: %v after %v", throttleTime, derived.Err(), elapsed)
			}
		})
	}
}

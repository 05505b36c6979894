package cache

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func runWithCache(t *testing.T, test func(t *testing.T, c *Cache[int, int])) {
	synctest.Test(t, func(t *testing.T) {
		scope := NewScope()
		defer scope.Close()
		test(t, New[int, int](scope, Options{Interval: 3 * time.Second, Retention: time.Minute, MaxEntries: 8, MaxPause: 20 * time.Second}))
	})
}

func getWithin(c *Cache[int, int], timeout time.Duration, key int, load Loader[int]) Result[int] {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return c.Get(ctx, key, load)
}

// incrementAfter returns a loader that publishes -1, and adds one to the value after duration.
func incrementAfter(duration time.Duration) Loader[int] {
	return func(ctx context.Context, previous int, publish func(int)) (int, error) {
		publish(-1)
		select {
		case <-time.After(duration):
			return max(previous, 0) + 1, nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func TestTenViewersCauseAsManyLoadsAsOne(t *testing.T) {
	for _, viewerCount := range []int{1, 10} {
		runWithCache(t, func(t *testing.T, c *Cache[int, int]) {
			var viewers sync.WaitGroup
			for i := range viewerCount {
				viewers.Go(func() {
					time.Sleep(time.Duration(i) * 190 * time.Millisecond)
					for range 30 {
						go c.Get(t.Context(), 0, incrementAfter(10*time.Millisecond))
						time.Sleep(2 * time.Second)
					}
				})
			}
			viewers.Wait()
			c.mu.Lock()
			defer c.mu.Unlock()
			if loadCount := c.entries[0].result.Value; loadCount != 20 {
				t.Errorf("%d viewers caused %d loads in a minute, expected 20", viewerCount, loadCount)
			}
		})
	}
}

func TestSlowLoadIsPartialThenCompleteThenPaused(t *testing.T) {
	runWithCache(t, func(t *testing.T, c *Cache[int, int]) {
		load := incrementAfter(4 * time.Second)
		if r := getWithin(c, time.Second, 0, load); r.Value != -1 || !r.HasValue || r.IsComplete() {
			t.Errorf("during the first load: %+v", r)
		}
		if r := getWithin(c, time.Hour, 0, load); r.Value != 1 || !r.IsComplete() {
			t.Errorf("after the first load: %+v", r)
		}
		time.Sleep(15 * time.Second)
		if r := getWithin(c, time.Second, 0, load); !r.LoadingSince.IsZero() {
			t.Errorf("during the pause: %+v", r)
		}
		time.Sleep(2 * time.Second)
		if r := getWithin(c, time.Second, 0, load); r.Value != 1 || r.LoadingSince.IsZero() {
			t.Errorf("during the second load: %+v", r)
		}
	})
}

func TestErrorKeepsEarlierValue(t *testing.T) {
	runWithCache(t, func(t *testing.T, c *Cache[int, int]) {
		c.Get(t.Context(), 0, incrementAfter(0))
		c.Expire()
		failure := errors.New("unreachable")
		if r := c.Get(t.Context(), 0, func(context.Context, int, func(int)) (int, error) { return 0, failure }); r.Value != 1 || !errors.Is(r.Err, failure) {
			t.Errorf("the result is %+v", r)
		}
	})
}

func TestClearRestartsLoadOfWaitingGet(t *testing.T) {
	runWithCache(t, func(t *testing.T, c *Cache[int, int]) {
		startTime := time.Now()
		time.AfterFunc(time.Second, c.Clear)
		if r := c.Get(t.Context(), 0, incrementAfter(30*time.Second)); r.Value != 1 || r.Err != nil || time.Since(startTime) != 31*time.Second {
			t.Errorf("the result is %+v after %v", r, time.Since(startTime))
		}
	})
}

func TestLoadsAndEntriesAreBounded(t *testing.T) {
	runWithCache(t, func(t *testing.T, c *Cache[int, int]) {
		var runningCount atomic.Int32
		for key := range 100 {
			getWithin(c, time.Millisecond, key, func(ctx context.Context, _ int, _ func(int)) (int, error) {
				runningCount.Add(1)
				defer runningCount.Add(-1)
				<-ctx.Done()
				return 0, ctx.Err()
			})
		}
		assertCounts := func(expectedLoads int32, expectedEntries int) {
			t.Helper()
			synctest.Wait()
			c.mu.Lock()
			defer c.mu.Unlock()
			if runningCount.Load() != expectedLoads || len(c.entries) != expectedEntries {
				t.Errorf("%d loads and %d entries, expected %d and %d", runningCount.Load(), len(c.entries), expectedLoads, expectedEntries)
			}
		}
		assertCounts(maxConcurrentLoads, 8)
		time.Sleep(2 * abandonTimeout)
		assertCounts(0, 8)
		time.Sleep(time.Minute)
		assertCounts(0, 0)
	})
}

package factory

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
)

func TestRunGroupIsCancelledOnlyByUnawaitedFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		group, exitCount := newRunGroup(t.Context(), &mu), 0
		countExit := func() { exitCount++ }
		awaitedErr, unawaitedErr := errors.New("awaited"), errors.New("unawaited")

		mu.Lock()
		group.startLocked(func(ctx context.Context) error { <-ctx.Done(); return nil }, countExit)
		awaited := group.startLocked(func(context.Context) error { return awaitedErr }, countExit)
		awaited.isAwaited = true
		mu.Unlock()
		synctest.Wait()

		mu.Lock()
		defer mu.Unlock()
		if !errors.Is(awaited.err, awaitedErr) || exitCount != 1 {
			t.Fatalf("after an awaited failure: error %v and %d exits, expected 1", awaited.err, exitCount)
		}
		group.startLocked(func(context.Context) error { return unawaitedErr }, countExit)
		if err := group.waitLocked(); !errors.Is(err, unawaitedErr) || errors.Is(err, awaitedErr) || exitCount != 3 {
			t.Errorf("waitLocked returned %v after %d exits, expected only %v after 3", err, exitCount, unawaitedErr)
		}
		if group.startLocked(nil, nil) != nil {
			t.Error("a cancelled group started a run")
		}
	})
}

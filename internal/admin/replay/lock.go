package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/hark-go/hark/internal/kafka/compacted"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

const (
	defaultLockTimeout   = 15 * time.Second
	heartbeatsPerTimeout = 5
	lockPollInterval     = 250 * time.Millisecond
	releaseTimeout       = 5 * time.Second
)

// ErrSuperseded is returned by a replay that has lost its lock.
var ErrSuperseded = errors.New("another replay took over while this one was unresponsive")

// replayLock admits one replay of a dead-letter topic at a time. It is a lease in
// the journal, so that it needs no ACL of its own, as a group or a transactional ID
// would. No clocks are compared: a waiter measures the time since the holder's last renewal itself.
// Its fields are constant after acquireLock.
type replayLock struct {
	journal           *journal
	claim             lockRecord
	heartbeatInterval time.Duration

	ctx       context.Context // ends only when the lock is lost or released
	cancel    context.CancelFunc
	heartbeat sync.WaitGroup
}

// acquireLock waits until the lock is released or expires, and calls onWait with
// the host of each holder. The caller must call releaseLease.
func acquireLock(ctx context.Context, j *journal, timeout time.Duration, onWait func(host string)) (*replayLock, error) {
	host, _ := os.Hostname() // only shown to waiters
	l := &replayLock{journal: j, claim: lockRecord{Format: lockFormat, Owner: uuid.NewString(), Host: host, TimeoutMillis: timeout.Milliseconds()}}
	l.heartbeatInterval = timeout / heartbeatsPerTimeout
	for {
		epoch, err := waitUntilUnlocked(ctx, j, onWait)
		if err != nil {
			return nil, err
		}
		l.claim.Epoch = epoch + 1
		// A claim abandoned at the end of ctx would delay the next replay until it expires.
		err = l.renewLease(context.WithoutCancel(ctx))
		if err == nil {
			break
		}
		if !errors.Is(err, ErrSuperseded) {
			return nil, err
		}
	}
	l.ctx, l.cancel = context.WithCancel(context.WithoutCancel(ctx))
	l.heartbeat.Go(l.runHeartbeatLoop)
	return l, nil
}

// waitUntilUnlocked returns the epoch of the lock that was released or has expired.
func waitUntilUnlocked(ctx context.Context, j *journal, onWait func(host string)) (int64, error) {
	var previous journalState
	var expiresAt time.Time
	for {
		readAt := time.Now() // a slow read must not count toward the expiry
		state, err := j.readToEnd(ctx)
		if err != nil || !state.isLocked() {
			return state.lock.Epoch, err
		}
		switch {
		case state.lock.Epoch != previous.lock.Epoch:
			onWait(state.lock.Host)
			fallthrough
		case state.lockOffset != previous.lockOffset:
			expiresAt = time.Now().Add(time.Duration(state.lock.TimeoutMillis) * time.Millisecond)
		case readAt.After(expiresAt):
			return state.lock.Epoch, nil
		}
		previous = state
		if !retry.Sleep(ctx, lockPollInterval) {
			return 0, ctx.Err()
		}
	}
}

func (l *replayLock) runHeartbeatLoop() {
	for retry.Sleep(l.ctx, l.heartbeatInterval) {
		// The replay reports any other failure when it renews the lock itself.
		if errors.Is(l.renewLease(l.ctx), ErrSuperseded) {
			l.cancel()
		}
	}
}

// renewLease extends the lease, and returns nil if no other claim precedes that write.
func (l *replayLock) renewLease(ctx context.Context) error {
	state, err := l.journal.appendRecord(ctx, l.buildLockRecord(l.claim))
	if err != nil {
		return err
	}
	return l.checkHeld(state)
}

// confirmLease renews the lease before a write of records. A slow renewal is repeated:
// if the process was suspended during it, its result is stale.
func (l *replayLock) confirmLease(ctx context.Context) error {
	startTime := time.Now().Round(0) // the monotonic clock may stop while a machine sleeps
	err := l.renewLease(ctx)
	if err == nil && time.Since(startTime) > l.heartbeatInterval {
		err = l.renewLease(ctx)
	}
	return err
}

func (l *replayLock) checkHeld(state journalState) error {
	if state.lock.Owner != l.claim.Owner {
		return ErrSuperseded
	}
	return nil
}

// saveHistory stores h, unless another replay has taken the lock.
func (l *replayLock) saveHistory(ctx context.Context, h *history) error {
	if err := l.checkHeld(l.journal.currentState()); err != nil {
		return err
	}
	value, err := json.Marshal(h)
	if err != nil {
		return err
	}
	for {
		state, err := l.journal.appendRecord(ctx, compacted.Record{
			Key: []byte(l.journal.deadLetterTopic), Value: value,
			Headers: []record.Header{{Key: epochHeader, Value: strconv.AppendInt(nil, l.claim.Epoch, 10)}},
		})
		if err != nil {
			return err
		}
		if bytes.Equal(state.lastEntry, state.entry) {
			return l.checkHeld(state)
		}
		// Readers ignore the write for its epoch, but compaction would keep it.
		value = state.entry
	}
}

// releaseLease stops the heartbeat, and reports whether another replay had taken the
// lock. If its write fails, the lease expires instead.
func (l *replayLock) releaseLease() (isSuperseded bool) {
	l.cancel()
	l.heartbeat.Wait()
	if l.checkHeld(l.journal.currentState()) != nil {
		return true
	}
	ctx, cancel := l.journal.throttle.WithTimeout(context.WithoutCancel(l.ctx), releaseTimeout)
	defer cancel()
	released := l.claim
	released.Released = true
	state, err := l.journal.appendRecord(ctx, l.buildLockRecord(released))
	return err == nil && l.checkHeld(state) != nil
}

func (l *replayLock) buildLockRecord(lock lockRecord) compacted.Record {
	value, _ := json.Marshal(lock) // its field types cannot fail to marshal
	return compacted.Record{Key: []byte(l.journal.deadLetterTopic + lockKeySuffix), Value: value}
}

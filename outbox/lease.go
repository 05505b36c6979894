package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/sqldialect"
)

const (
	// leaseDuration is how long after a renewal another relay may take over, on the database's clock.
	leaseDuration = 7 * time.Second

	// leaseValidity is how long after it began a renewal the holder publishes, on its own clock.
	leaseValidity = leaseDuration - time.Second

	renewInterval   = time.Second
	acquireInterval = 500 * time.Millisecond
	releaseTimeout  = 2 * time.Second
)

var (
	errLeaseExpired = fmt.Errorf("the lease was not renewed within %v", leaseValidity)
	errLeaseTaken   = errors.New("another relay has taken the lease")
)

// lease makes one relay the active one. Its statements are single, so that a suspended
// relay holds no lock in the database. It is safe for concurrent use.
//
// It fences its holder twice: the database returns messages only to the current owner, and
// the publisher drops queued messages once hasEnded is true.
type lease struct {
	store *store
	owner string

	ctx        context.Context // ends with the lease, and has the reason as its cause
	end        context.CancelCauseFunc
	acquiredAt time.Time
	validFor   atomic.Int64 // nanoseconds from acquiredAt
	renewLoop  sync.WaitGroup
}

// acquireLease returns nil and no error if another relay has the lease. The caller must release any other.
func acquireLease(ctx context.Context, s *store) (*lease, error) {
	l := &lease{store: s, owner: uuid.NewString(), acquiredAt: time.Now()}
	attemptCtx, cancel := context.WithTimeout(ctx, leaseValidity)
	defer cancel()
	if isHeld, err := l.claim(attemptCtx, s.schema.acquireLease); err != nil || !isHeld {
		return nil, err
	}
	l.validFor.Store(int64(leaseValidity))
	l.ctx, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	l.renewLoop.Go(l.runRenewLoop)
	return l, nil
}

func (l *lease) claim(ctx context.Context, text string) (isHeld bool, err error) {
	var rowCount int
	err = l.store.execute(ctx, sqldialect.ScanInto(&rowCount), text, l.owner)
	return err == nil && rowCount > 0, err
}

func (l *lease) measureRemainingTime() time.Duration {
	return time.Duration(l.validFor.Load()) - time.Since(l.acquiredAt)
}

// hasEnded reads the clock, since no timer may have fired yet in a process that was suspended.
// Once it is true it stays so: a message must not follow one that was dropped.
func (l *lease) hasEnded() bool {
	if l.measureRemainingTime() <= 0 {
		l.end(errLeaseExpired)
	}
	return l.ctx.Err() != nil
}

func (l *lease) runRenewLoop() {
	expiry := time.AfterFunc(l.measureRemainingTime(), func() { l.end(errLeaseExpired) })
	defer expiry.Stop()
	for retry.Sleep(l.ctx, renewInterval) {
		startedAfter := time.Since(l.acquiredAt)
		switch isHeld, err := l.claim(l.ctx, l.store.schema.renewLease); {
		case err != nil, l.hasEnded(): // after an error the next renewal may succeed in time
		case !isHeld:
			l.end(errLeaseTaken)
		default:
			l.validFor.Store(int64(startedAfter + leaseValidity))
			expiry.Reset(l.measureRemainingTime())
		}
	}
}

// release ends l and lets another relay take over at once. If that fails, the lease expires.
func (l *lease) release() {
	l.end(nil)
	l.renewLoop.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), releaseTimeout)
	defer cancel()
	_ = l.store.execute(ctx, nil, l.store.schema.releaseLease, l.owner)
}

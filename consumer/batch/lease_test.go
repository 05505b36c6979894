package batch

import (
	"context"
	"errors"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/listener"
)

// newTestLease returns a table with one lease, for the offsets in [3, 10) of ordersPartition.
func newTestLease(t *testing.T, skipLimit int64) (*leaseTable, *lease) {
	t.Helper()
	r, err := parseJobRange(storedRange)
	if err != nil {
		t.Fatal(err)
	}
	table := newLeaseTable(r, skipLimit)
	table.assignPartitions([]listener.TopicPartition{ordersPartition})
	table.addLease(ordersPartition, Checkpoint{Epoch: 1})
	return table, table.findLease(ordersPartition)
}

func newOrderRecord(offset int64) *listener.Raw {
	return &listener.Raw{Topic: ordersPartition.Topic, Offset: offset}
}

func TestPartitionRevokedDuringClaimGetsNoLease(t *testing.T) {
	table, _ := newTestLease(t, 0)
	table.removeLeases(table.unassignPartitions([]listener.TopicPartition{ordersPartition}))
	table.addLease(ordersPartition, Checkpoint{})
	if _, err := table.findChunkEnds([]*listener.Raw{newOrderRecord(3)}); !errors.Is(err, errNotAssigned) {
		t.Errorf("findChunkEnds returned %v, expected errNotAssigned", err)
	}
}

func TestSavedRecordsAreFilteredFromRedeliveredChunk(t *testing.T) {
	table, l := newTestLease(t, 0)
	leases := []*lease{l}
	table.applyMoves(leases, table.buildMoves(leases, targetOffsets{l: 5}))
	chunk := []*listener.Raw{newOrderRecord(3), newOrderRecord(4), newOrderRecord(5)}
	if unsaved := table.filterUnsavedRecords(chunk, leases); len(unsaved) != 1 || unsaved[0].Offset != 5 || chunk[0].Offset != 3 {
		t.Errorf("unsaved records are %v of %v, expected offset 5 of an unchanged chunk", unsaved, chunk)
	}
	if moves := table.buildMoves(leases, targetOffsets{l: 4}); moves[0].To != (Checkpoint{Offset: 5, Epoch: 1}) {
		t.Errorf("the checkpoint moves to %+v, expected it to stay at offset 5", moves[0].To)
	}
}

func TestDiscardBeyondSkipLimitBlocksLease(t *testing.T) {
	table, l := newTestLease(t, 1)
	if err := table.skipRecord(l, newOrderRecord(3)); err != nil {
		t.Fatal(err)
	}
	if err := table.skipRecord(l, newOrderRecord(4)); !errors.Is(err, ErrSkipLimit) {
		t.Fatalf("skipRecord returned %v, expected ErrSkipLimit", err)
	}
	table.settleBelow(l, l.End)
	if actual := table.findUnsavedOffsets(l); !maps.Equal(actual, targetOffsets{l: 4}) {
		t.Errorf("the settled offset is %d, expected 4", actual[l])
	}
}

// blockingStore is a Store whose Save blocks until its context ends.
type blockingStore struct{ Store }

func (blockingStore) Save(ctx context.Context, _ Plan, _ []Move, _ func(context.Context) error) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestThrottlingExtendsRevocationSaveUpToLimit(t *testing.T) {
	for throttleTime, expected := range map[time.Duration]time.Duration{0: 3 * time.Second, 5 * time.Second: 8 * time.Second, time.Hour: 15 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			table, l := newTestLease(t, 0)
			table.settleBelow(l, 5)
			policy := chunkPolicy{new(session), &checkpointer{store: blockingStore{}, leases: table}, table, zap.NewNop()}
			policy.session.throttle.Extend(throttleTime)
			startedAt := time.Now()
			policy.onRevoke(t.Context(), []*lease{l}, false)
			if actual := time.Since(startedAt); actual != expected {
				t.Errorf("with a throttle time of %v, onRevoke took %v, expected %v", throttleTime, actual, expected)
			}
		})
	}
}

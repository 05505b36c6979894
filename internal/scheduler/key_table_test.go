package scheduler

import (
	"math/rand/v2"
	"testing"
)

// The hashes have few home slots, at both ends of the table, so that probes collide and wrap around.
func TestKeyTableMatchesMap(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	var table keyTable[struct{}]
	expected := map[uint64]*Task[struct{}]{}
	for step := range 20_000 {
		keyHash := (random.Uint64N(8)-4)<<33 | random.Uint64N(8)<<1 | 1
		if step > 0 && random.IntN(2) == 0 {
			table.deleteKey(keyHash)
			delete(expected, keyHash)
			continue
		}
		tail := &Task[struct{}]{keyHash: keyHash}
		if table.swapTail(tail) != expected[keyHash] {
			t.Fatalf("step %d: swapTail returned the wrong task for %#x", step, keyHash)
		}
		expected[keyHash] = tail
		if table.count != len(expected) {
			t.Fatalf("step %d: count is %d, expected %d", step, table.count, len(expected))
		}
	}
}

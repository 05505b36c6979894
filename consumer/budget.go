package consumer

// budget divides a limit, in records or bytes, among partitions. Half is reserved
// in equal shares, so that blocked partitions cannot starve the others. The other
// half goes to whichever are busy.
type budget struct {
	limit int
	used  int
}

// reservedShare returns the amount that each partition may always hold.
func (b budget) reservedShare(partitionCount int) int {
	return max(b.limit/2/max(partitionCount, 1), 1)
}

// availableShare returns how much more a partition may take when it holds heldAmount.
func (b budget) availableShare(heldAmount, partitionCount int) int {
	return max(b.reservedShare(partitionCount)-heldAmount, min(b.limit/8-heldAmount, b.limit/2-b.used), 0)
}

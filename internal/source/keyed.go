package source

import "github.com/hark-go/hark/ack"

// Range is Records[From:To] of the chunk of Claim.
type Range struct {
	Claim    Claim
	From, To int32
}

// KeyedClaim is the [Claim] of a feed that supports [ByKey], where records finish in
// any order and some wait long for their key. Its methods are called under the
// container's mutex, so they must neither block nor call the Sink.
type KeyedClaim interface {
	Claim

	// SettleRanges is Settle for each of ranges, whose claims are KeyedClaims of this
	// claim's partition. A commit includes all of them or none.
	SettleRanges(ranges []Range, outcome ack.Outcome)

	// IsSparse reports whether the chunk's unsettled records keep at least as many settled
	// ones in memory.
	IsSparse() bool

	// CopyRecords returns a chunk that replaces the unsettled records at indexes, which
	// are ascending, and shares no memory with them. They must not be settled through
	// this claim afterwards. It returns nil if the partition has been removed.
	CopyRecords(indexes []int) *Chunk

	// RequestRecords has the feed deliver what the partition's limits allow, however few
	// records that is. It reports whether further records wait for those limits.
	RequestRecords() (isAtLimit bool)
}

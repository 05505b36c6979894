package source

import "time"

// SnoozeClaim is the [Claim] of a feed that can keep a snooze for which the delay queue has no
// entry. Its methods are called under the container's mutex, so they must neither block nor call the Sink.
type SnoozeClaim interface {
	Claim

	// StoreSnooze has the next owner of the partition learn that the unsettled record at offset is snoozed until due.
	StoreSnooze(offset int64, due time.Time)

	// InheritedSnoozes returns the due times that previous owners have stored, by offset. The map is immutable.
	InheritedSnoozes() map[int64]time.Time
}

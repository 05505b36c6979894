package record

// Progress counts what has happened to a record since its delivery. It goes with
// the record into the delay queue.
type Progress struct {
	FailureCount int // failed attempts since the last release
	ExemptCount  int // of FailureCount, those that do not count towards the attempt limit
	ReleaseCount int // releases that the container has redelivered itself
	CrashCount   int // attempts that were stored before they began and have not ended, weighted by package failure

	// FirstFailedAt is when the first failed attempt ended, in nanoseconds since
	// the epoch, or zero if none has failed.
	FirstFailedAt int64

	// DeliveryLimit, when positive, is the ReleaseCount + 1 at which a release
	// dead-letters the record. It carries over the limit of a share group.
	DeliveryLimit int
}

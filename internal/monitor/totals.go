package monitor

// Totals are the counters of a container. listener.Totals has the same fields.
type Totals struct {
	Received     int64 // records taken from the broker
	Redelivered  int64 // of those, records that had been delivered before
	Accepted     int64
	Released     int64
	Rejected     int64
	Retries      int64 // failed attempts that were followed by another
	DeadLetters  int64
	Delayed      int64 // records moved to the delay queue, each of which is received again
	Renewals     int64 // locks renewed
	LostLocks    int64
	FailedAcks   int64 // outcomes that the broker did not store
	Commits      int64
	CommitErrors int64
	Rebalances   int64
}

// Add adds delta to t.
func (t *Totals) Add(delta Totals) {
	t.Received += delta.Received
	t.Redelivered += delta.Redelivered
	t.Accepted += delta.Accepted
	t.Released += delta.Released
	t.Rejected += delta.Rejected
	t.Retries += delta.Retries
	t.DeadLetters += delta.DeadLetters
	t.Delayed += delta.Delayed
	t.Renewals += delta.Renewals
	t.LostLocks += delta.LostLocks
	t.FailedAcks += delta.FailedAcks
	t.Commits += delta.Commits
	t.CommitErrors += delta.CommitErrors
	t.Rebalances += delta.Rebalances
}

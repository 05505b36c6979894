package source

// SuspectClaim is the [Claim] of records that may have been running when an
// earlier process crashed. It stores a crash score, which package failure defines,
// for each. Its methods are called under the container's mutex, so they must
// neither block nor call the Sink.
type SuspectClaim interface {
	Claim

	// LoadCrashScore returns the score of Records[i].
	LoadCrashScore(i int) int

	// StoreCrashScore sets the score of Records[i], which may be settled. It calls done
	// at most once, on another goroutine, when the broker has the score and the outcomes
	// that were settled before the call, or when the request has failed.
	StoreCrashScore(i, score int, done func())
}

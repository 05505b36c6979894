package failure

import (
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/record"
)

// A crash score weighs the attempts at one record that the process did not
// outlive. It is stored before each attempt at a suspect, and cleared afterwards.
//
// A kill looks like a crash, and is likeliest during a slow handler. An attempt that
// has run for SurvivalPeriod without the growth in memory that precedes an
// out-of-memory kill or a stack overflow therefore weighs little.
const (
	promptCrashWeight = 16
	lateCrashWeight   = 1
	fatalCrashScore   = 3 * promptCrashWeight

	// SurvivalPeriod is the time between the checks of a suspect's running attempt.
	SurvivalPeriod = 500 * time.Millisecond

	// An attempt keeps its full weight while the process's memory has grown by more
	// than these, in bytes, since its start or in the latest period.
	maxTotalGrowth  = 128 << 20
	maxPeriodGrowth = 32 << 20
)

// ScoreStart returns the score to store before an attempt at a record that has score.
func ScoreStart(score int) int { return score + promptCrashWeight }

// ScoreSurvival returns the score to store once that attempt has survived.
func ScoreSurvival(score int) int { return score + lateCrashWeight }

// HasSurvived reports whether an attempt that has run for another SurvivalPeriod
// weighs little. The arguments are the growth of the process's memory, in bytes.
func HasSurvived(totalGrowth, periodGrowth int64) bool {
	return totalGrowth <= maxTotalGrowth && periodGrowth <= maxPeriodGrowth
}

// NeedsIsolation reports whether a record with score is to run alone.
func NeedsIsolation(score int) bool { return score >= promptCrashWeight }

// NeedsFullIsolation reports whether such a record also keeps the others of its kind
// from starting after it has survived. Only that tells a late crash from a slow handler beside it.
func NeedsFullIsolation(score int) bool { return score >= 2*promptCrashWeight }

// CheckCrashScore returns an error that wraps ErrCrashed if a record with score is to get no further attempt.
func CheckCrashScore(score int) error {
	if score < fatalCrashScore {
		return nil
	}
	return fmt.Errorf("%w: repeated attempts began and never ended, as after an exit, an out-of-memory kill or a stack overflow", record.ErrCrashed)
}

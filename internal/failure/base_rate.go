package failure

import "math"

const (
	halfLife          = 256  // in successes
	priorSuccessCount = 4    // keeps the first few records from setting the rate
	runProbability    = 1e-5 // of a run of bad records that is longer than estimateRun
	maxUsualRun       = 16
)

// baseRate remembers how common bad records have been, so that the streaks that they
// cause by chance are no outage. Its values decay with each success.
type baseRate struct {
	successCount float64
	badCount     float64
	falseAlarm   float64 // the longest streak whose outage the first probes ended

	undecayedCount int // successes that the values above do not include yet
}

// addSuccesses is on the path of every work unit, so it defers the arithmetic.
func (r *baseRate) addSuccesses(count int) { r.undecayedCount += count }

func (r *baseRate) applyDecay() {
	if r.undecayedCount == 0 {
		return
	}
	factor := math.Exp2(-float64(r.undecayedCount) / halfLife)
	r.successCount = r.successCount*factor + (1-factor)*halfLife/math.Ln2
	r.badCount, r.falseAlarm, r.undecayedCount = r.badCount*factor, r.falseAlarm*factor, 0
}

func (r *baseRate) addBadRecords(count int) {
	r.applyDecay()
	r.badCount += float64(count)
}

func (r *baseRate) addFalseAlarm(streakLength int) {
	r.applyDecay()
	r.falseAlarm = max(r.falseAlarm, float64(streakLength))
}

func (r *baseRate) estimateFalseAlarm() int {
	r.applyDecay()
	return int(r.falseAlarm)
}

// estimateRun returns the length that a run of bad records rarely exceeds: 4 where
// nearly 10% are bad, and maxUsualRun at 50%.
func (r *baseRate) estimateRun() int {
	r.applyDecay()
	badRate := r.badCount / (r.badCount + r.successCount + priorSuccessCount)
	return int(min(math.Log(runProbability)/math.Log(badRate), maxUsualRun))
}

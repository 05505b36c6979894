package batch_test

import (
	"testing"
	"time"

	"github.com/hark-go/hark/listener"
)

func TestJobCannotSkipRateLimitedRecords(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(4, 40)
		// Four partitions wait 400 ms for each other, and a record waits for at most 250 ms.
		f.requireNoError(f.runJob(f.writeRecords, dropErrors, listener.Timeout(500*time.Millisecond), listener.RateLimit(20, 1), listener.BatchLimits(4, 0, 0)))
		f.assertWritten(listNumbersBelow(40)...)
	}, "kafka", "sqlite")
}

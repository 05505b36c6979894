package monitor

import (
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
)

func TestLogSamplerLimitsAllButErrorsThatMayLoseRecords(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const entryCount = 3 * logBurst
		core, logs := observer.New(zap.DebugLevel)
		log := zap.New(NewLogSampler(core))
		for _, test := range []struct {
			level         zapcore.Level
			message       string
			expectedCount int
		}{
			{zap.InfoLevel, string(Assigned), logBurst},
			{zap.WarnLevel, string(DeadLettered), logBurst},
			{zap.WarnLevel, string(LockLost), logBurst},
			{zap.ErrorLevel, string(Skipped), entryCount},
			{zap.ErrorLevel, string(Retrying), logBurst},
			{zap.ErrorLevel, observerPanicMessage, logBurst},
		} {
			for range entryCount {
				log.With(zap.String("listener", "orders")).Log(test.level, test.message)
			}
			logged := logs.FilterMessage(test.message).FilterField(zap.String("listener", "orders"))
			assertEqual(t, "entry count of "+test.message, logged.Len(), test.expectedCount)
		}

		time.Sleep(logInterval)
		log.Warn(string(LockLost))
		assertEqual(t, "entry count in two intervals", logs.FilterMessage(string(LockLost)).Len(), logBurst+1)
	})
}

func TestEventLogLevels(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		event    Event
		expected zapcore.Level
	}{
		"settled":              {Event{Kind: Settled}, zap.DebugLevel},
		"started":              {Event{Kind: Started}, zap.InfoLevel},
		"retry":                {Event{Kind: Retrying, Err: errFirst}, zap.InfoLevel},
		"retry of a throttle":  {Event{Kind: Retrying, Err: ack.Outage(record.ErrThrottled)}, zap.InfoLevel},
		"retry of an outage":   {Event{Kind: Retrying, Err: ack.Outage(errFirst)}, zap.WarnLevel},
		"retry of a panic":     {Event{Kind: Retrying, Err: record.ErrPanic}, zap.ErrorLevel},
		"dead letter":          {Event{Kind: DeadLettered}, zap.WarnLevel},
		"interruption":         {Event{Kind: Interrupted}, zap.WarnLevel},
		"last delivery":        {Event{Kind: Interrupted, Err: record.ErrDeliveryLimit}, zap.ErrorLevel},
		"problem":              {Event{Kind: ProblemRaised, Problem: Problem{Cause: TopicMissing}}, zap.WarnLevel},
		"failing dead letters": {Event{Kind: ProblemRaised, Problem: Problem{Cause: DeadLettersFailing}}, zap.ErrorLevel},
		"skipped records":      {Event{Kind: Skipped}, zap.ErrorLevel},
	} {
		assertEqual(t, "level of "+name, selectLogLevel(test.event), test.expected)
	}
}

func TestEventLogHasThePositionOfARecordAndNoData(t *testing.T) {
	t.Parallel()
	f := newFixture()
	raw := &record.Raw{Topic: "orders", Partition: 1, Offset: 7, Key: []byte("secret key"), Value: []byte("secret value")}
	f.Emit(Event{Kind: DeadLettered, Record: raw, Count: 2, Err: errFirst})
	f.drainEvents()
	assertEqual(t, "fields", f.logs.All()[0].ContextMap(), map[string]any{"record": "orders/1@7", "records": int64(2), "error": "first failure"})
}

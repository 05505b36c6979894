package monitor

import (
	"errors"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
)

func selectLogLevel(e Event) zapcore.Level {
	switch e.Kind {
	case Idle, Settled, Delayed:
		return zap.DebugLevel
	case Retrying:
		if errors.Is(e.Err, record.ErrPanic) {
			return zap.ErrorLevel
		}
		// An outage never produces a dead letter, so this is its only warning.
		if ack.IsOutage(e.Err) && !errors.Is(e.Err, record.ErrThrottled) {
			return zap.WarnLevel
		}
	case DeadLettered, Discarded, Unsettled, LockLost, AckFailed, Lost:
		return zap.WarnLevel
	case Interrupted:
		if errors.Is(e.Err, record.ErrDeliveryLimit) {
			return zap.ErrorLevel
		}
		return zap.WarnLevel
	case ProblemRaised:
		if e.Problem.Cause == DeadLettersFailing {
			return zap.ErrorLevel
		}
		return zap.WarnLevel
	case Skipped:
		return zap.ErrorLevel
	}
	return zap.InfoLevel
}

func logEvent(log *zap.Logger, e Event) {
	message, err := string(e.Kind), e.Err
	if e.Kind == ProblemRaised {
		message = string(e.Problem.Cause)
	}
	entry := log.Check(selectLogLevel(e), message)
	if entry == nil {
		return
	}
	var fields []zap.Field
	if e.Record != nil {
		fields = append(fields, zap.Stringer("record", e.Record))
	}
	if e.Count > 1 {
		fields = append(fields, zap.Int("records", e.Count))
	}
	if len(e.Partitions) > 0 {
		fields = append(fields, zap.Stringers("partitions", e.Partitions))
	}
	if e.Outcome != 0 {
		fields = append(fields, zap.Stringer("outcome", e.Outcome))
	}
	if e.Kind == ProblemCleared {
		fields = append(fields, zap.String("cause", string(e.Problem.Cause)))
	}
	if e.Problem.Subject != "" {
		fields = append(fields, zap.String("subject", e.Problem.Subject))
	}
	if p, ok := errors.AsType[*record.PanicError](err); ok {
		fields = append(fields, zap.ByteString("stack", p.Stack))
	}
	entry.Write(append(fields, zap.Error(err))...)
}

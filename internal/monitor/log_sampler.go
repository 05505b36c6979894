package monitor

import (
	"time"

	"go.uber.org/zap/zapcore"
)

// A sampled message is logged at most logBurst times in each logInterval.
const (
	logInterval = 10 * time.Second
	logBurst    = 10
)

const observerPanicMessage = "event observer panicked"

// logSampler limits how often a message is logged. It passes every error, since
// one may be the only trace of a lost record. The exceptions are panics, which
// can recur with each record and lose none.
type logSampler struct {
	zapcore.Core
	sampled zapcore.Core
}

// NewLogSampler returns core with a limit on how often each message is logged.
func NewLogSampler(core zapcore.Core) zapcore.Core {
	return logSampler{core, zapcore.NewSamplerWithOptions(core, logInterval, logBurst, 0)}
}

func (s logSampler) With(fields []zapcore.Field) zapcore.Core {
	return logSampler{s.Core.With(fields), s.sampled.With(fields)}
}

func (s logSampler) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	isPanic := entry.Message == string(Retrying) || entry.Message == observerPanicMessage
	if entry.Level >= zapcore.ErrorLevel && !isPanic {
		return s.Core.Check(entry, checked)
	}
	return s.sampled.Check(entry, checked)
}

package kafka

import (
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
)

// warningRepeatInterval is how long a warning is suppressed after it was logged.
const warningRepeatInterval = 30 * time.Second

// logger is a kgo.Logger on zap. kgo's info level describes normal operation, so it
// maps to debug. kgo's debug level dumps requests, and is never enabled.
type logger struct {
	log *zap.Logger

	mu             sync.Mutex // guards recentWarnings
	recentWarnings map[warningKey]warningState
}

type warningKey struct{ message, broker string }

type warningState struct {
	loggedAt        time.Time
	suppressedCount int
}

func newLogger(log *zap.Logger) *logger {
	return &logger{log: log.Named("kafka").WithOptions(zap.WithCaller(false)), recentWarnings: map[warningKey]warningState{}}
}

func (l *logger) Level() kgo.LogLevel {
	if l.log.Core().Enabled(zap.DebugLevel) {
		return kgo.LogLevelInfo
	}
	return kgo.LogLevelWarn
}

// Log writes kgo's errors as warnings, since an error that Hark cannot retry is also
// returned.
func (l *logger) Log(level kgo.LogLevel, message string, keyvals ...any) {
	if level > l.Level() {
		return
	}
	var broker string
	fields := make([]zap.Field, 0, len(keyvals)/2+1)
	for i := 0; i+1 < len(keyvals); i += 2 {
		f := zap.String(fmt.Sprint(keyvals[i]), fmt.Sprint(keyvals[i+1]))
		if f.Key == "broker" {
			broker = f.String
		}
		fields = append(fields, f)
	}
	if level == kgo.LogLevelInfo {
		l.log.Debug(message, fields...)
		return
	}
	suppressed, isAdmitted := l.admitWarning(warningKey{message, broker})
	if !isAdmitted {
		return
	}
	if suppressed > 0 {
		fields = append(fields, zap.Int("suppressed", suppressed))
	}
	l.log.Warn(message, fields...)
}

// admitWarning reports whether to log w now, and how often it was suppressed since
// it was last logged.
func (l *logger) admitWarning(w warningKey) (suppressed int, isAdmitted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, seen := l.recentWarnings[w]
	if seen && time.Since(r.loggedAt) < warningRepeatInterval {
		r.suppressedCount++
		l.recentWarnings[w] = r
		return 0, false
	}
	if len(l.recentWarnings) >= 1024 { // a few of kgo's messages have numbers in them
		clear(l.recentWarnings)
	}
	l.recentWarnings[w] = warningState{loggedAt: time.Now()}
	return r.suppressedCount, true
}

package factory

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// SlogLogger returns a [Config.Logger] that writes to logger, or to slog's current
// default if logger is nil. Its handler decides which levels are logged.
//
//	cluster := factory.Config{Brokers: brokers, Logger: factory.SlogLogger(slog.Default())}
func SlogLogger(logger *slog.Logger) *zap.Logger {
	if logger == nil {
		logger = slog.Default()
	}
	return zap.New(slogCore{logger.Handler()})
}

// slogCore is a zapcore.Core on a slog.Handler.
type slogCore struct{ handler slog.Handler }

func toSlogLevel(level zapcore.Level) slog.Level {
	const slogLevelStep = slog.LevelWarn - slog.LevelInfo // both libraries have Info at zero
	return min(slog.Level(level)*slogLevelStep, slog.LevelError)
}

func (c slogCore) Enabled(level zapcore.Level) bool {
	return c.handler.Enabled(context.Background(), toSlogLevel(level))
}

func (c slogCore) With(fields []zapcore.Field) zapcore.Core {
	return slogCore{c.handler.WithAttrs(toSlogAttrs(fields))}
}

func (c slogCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c slogCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	record := slog.NewRecord(entry.Time, toSlogLevel(entry.Level), entry.Message, 0)
	if entry.LoggerName != "" {
		record.AddAttrs(slog.String("logger", entry.LoggerName))
	}
	record.AddAttrs(toSlogAttrs(fields)...)
	return c.handler.Handle(context.Background(), record)
}

func (slogCore) Sync() error { return nil }

// toSlogAttrs lets zap encode fields, so that an error or a record shows only the
// text that it would show in zap.
func toSlogAttrs(fields []zapcore.Field) (attrs []slog.Attr) {
	for _, field := range fields {
		encoder := zapcore.NewMapObjectEncoder()
		field.AddTo(encoder)
		for _, key := range slices.Sorted(maps.Keys(encoder.Fields)) {
			attrs = append(attrs, slog.Any(key, encoder.Fields[key]))
		}
	}
	return attrs
}

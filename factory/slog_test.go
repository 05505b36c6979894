package factory_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/redact"
	"github.com/hark-go/hark/listener"
)

func TestSlogLoggerKeepsLevelsAndFields(t *testing.T) {
	t.Parallel()
	var output strings.Builder
	var level slog.LevelVar
	omitTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	logger := factory.SlogLogger(slog.New(slog.NewTextHandler(&output, &slog.HandlerOptions{Level: &level, ReplaceAttr: omitTime})).With("service", "shop"))
	logger.Debug("hidden")
	logger.With(zap.String("group", "g")).Named("kafka").Info("joined", zap.Int("count", 2), zap.Duration("after", time.Second), zap.Strings("topics", []string{"a", "b"}))
	logger.Warn("failed", zap.Error(redact.Errorf(errors.New("secret"), "summary")), zap.Error(nil),
		zap.Stringer("record", &listener.Raw{Topic: "t", Offset: 7, Value: []byte("secret")}))
	level.Set(slog.LevelDebug)
	logger.Debug("shown")
	logger.DPanic("severe")
	expected := `level=INFO msg=joined service=shop group=g logger=kafka count=2 after=1s topics="[a b]"
level=WARN msg=failed service=shop error=summary record=t/0@7
level=DEBUG msg=shown service=shop
level=ERROR msg=severe service=shop
`
	if output.String() != expected {
		t.Errorf("logged\n%sexpected\n%s", &output, expected)
	}
}

// lineRecorder is the output of a slog handler, which writes one line at a time.
type lineRecorder struct{ recorder[string] }

func (r *lineRecorder) Write(line []byte) (int, error) {
	r.add(string(line))
	return len(line), nil
}

func TestListenerLogsThroughSlog(t *testing.T) {
	t.Parallel()
	s, output := newFixture(t, "consumer"), new(lineRecorder)
	s.cluster.Logger = factory.SlogLogger(slog.New(slog.NewJSONHandler(output, nil)))
	s.sendValues("secret")
	s.startWatchedListener(acceptText, listener.Validate(func(v string) error { return errors.New(v) }))
	s.waitUntilSettled("secret")
	kafkatest.WaitUntil(t, "the dead letter to be logged", func() bool {
		return strings.Contains(strings.Join(output.snapshot(), ""), `"msg":"`+string(listener.DeadLettered)+`","listener":"`+s.group)
	})
	if logged := strings.Join(output.snapshot(), ""); strings.Contains(logged, "secret") {
		t.Errorf("the log has the value: %s", logged)
	}
}

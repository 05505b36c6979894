package telemetry

import (
	"context"
	"sync"

	"go.opentelemetry.io/otel/trace/noop"

	"github.com/hark-go/hark/listener"
)

// InjectTraceContext returns a hook for outbox.OnPublish that puts the trace context of a
// Send on its message. An instrumented handler's context needs none. Of cfg it uses only
// Propagator, whose default is resolved at the first message.
func InjectTraceContext(cfg Config) func(context.Context, *listener.Message) {
	cfg.TracerProvider = noop.NewTracerProvider()
	loadTracer := sync.OnceValue(func() *attemptTracer { return newAttemptTracer(cfg) })
	return func(ctx context.Context, m *listener.Message) { loadTracer().injectContext(ctx, m) }
}

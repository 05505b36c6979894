// Package kafkago runs consumer-group listeners on segmentio/kafka-go, and runs
// handlers written for kafka-go on any listener.
//
//	func handle(ctx context.Context, m kafka.Message) error
//
//	orders, err := factory.NewConsumer(cluster).Container(
//		consumer.Config{Group: "billing", Topics: []string{"orders"}, Engine: kafkago.Engine{Dialer: dialer}},
//		kafkago.Func(handle))
//
// The transport, SASL mechanisms, balancers and dead-letter writer are kafka-go's.
// It does not use kafka.Reader, so ordering, commits and revocations are the same
// as on the default engine.
package kafkago

import (
	"context"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/listener"
)

// Engine is a value for consumer.Config.Engine. The zero value connects with the
// factory's Config. TLS and SASL may come from there or from here, but not
// from both.
type Engine struct {
	// Dialer or Transport configures connections, as it does for a kafka.Reader or a
	// kafka.Writer. Its settings are copied, and its connections are not shared.
	Dialer    *kafka.Dialer
	Transport *kafka.Transport

	// SASL is the mechanism, if neither Dialer nor Transport has one.
	SASL sasl.Mechanism

	// Balancers are the assignment strategies, in order of preference. The default is
	// kafka.Reader's: range, then round-robin.
	Balancers []kafka.GroupBalancer
}

// InternalDriver makes Engine a consumer.Engine. It is not for applications: its
// result is internal to Hark.
func (e Engine) InternalDriver() engine.Driver { return driver(e) }

// Func adapts a function written for kafka-go to a handler. It works on either
// engine and in a share group. The message's HighWaterMark is not set.
func Func(handle func(context.Context, kafka.Message) error) listener.Func[[]byte] {
	if handle == nil {
		return nil
	}
	return func(ctx context.Context, r *listener.Raw) error {
		return handle(ctx, kafka.Message{
			Topic: r.Topic, Partition: int(r.Partition), Offset: r.Offset,
			Key: r.Key, Value: r.Value, Headers: convertHeaders(r.Headers), Time: r.Timestamp,
		})
	}
}

func convertHeaders(from []listener.Header) []kafka.Header {
	to := slices.Grow([]kafka.Header(nil), len(from))
	for _, h := range from {
		to = append(to, h)
	}
	return to
}

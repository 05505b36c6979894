// Package hark is the overview of Hark, an SDK for Kafka listeners, and
// exports nothing. You write a handler; Hark joins the group, runs handlers
// concurrently, retries failures and writes dead letters.
//
//	func resize(ctx context.Context, r *listener.Record[Image]) error {
//		return thumbnails.Store(ctx, r.Value) // nil accepts the record
//	}
//
//	c, err := factory.NewShare(factory.Config{Brokers: []string{"localhost:9092"}}).Container(
//		share.Config{Group: "thumbnails", Topics: []string{"images"}},
//		listener.Func[Image](resize), listener.Concurrency(64))
//	if err != nil {
//		return err
//	}
//	return c.Run(ctx)
//
// Every listener uses the first two of these packages, and one group type:
//
//   - [github.com/hark-go/hark/factory] connects to a cluster and builds listeners.
//   - [github.com/hark-go/hark/listener] has handler types, options and the container.
//   - [github.com/hark-go/hark/share] configures a share group: a queue, with no order.
//   - [github.com/hark-go/hark/consumer] configures a consumer group, in partition or key order.
//   - [github.com/hark-go/hark/ack] accepts, releases and rejects records, and marks errors.
//
// The others are optional, and a program links only those that it imports:
//
//   - [github.com/hark-go/hark/listener/listenertest] tests handlers.
//   - [github.com/hark-go/hark/listener/health] serves liveness and readiness.
//   - [github.com/hark-go/hark/listener/telemetry] adds OpenTelemetry.
//   - [github.com/hark-go/hark/listener/codec/registry] decodes with a Schema Registry.
//   - [github.com/hark-go/hark/listener/codec/protobuf] decodes plain Protobuf.
//   - [github.com/hark-go/hark/consumer/kafkago] runs on segmentio/kafka-go.
//   - [github.com/hark-go/hark/consumer/batch/sqlstore] gives exactly once to the
//     restartable jobs of [github.com/hark-go/hark/consumer/batch].
package hark

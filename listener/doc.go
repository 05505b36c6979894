// Package listener runs handlers on Kafka records.
//
//	func resize(ctx context.Context, r *listener.Record[Image]) error {
//		return thumbnails.Store(ctx, r.Value) // nil accepts the record
//	}
//
//	c, err := factory.NewShare(cluster).Container(
//		share.Config{Group: "thumbnails", Topics: []string{"images"}},
//		listener.Func[Image](resize), listener.Concurrency(64))
//	if err != nil {
//		return err
//	}
//	return c.Run(ctx)
//
// One [Container] serves share groups and consumer groups alike. Its handler is
// a [Func], an [Explicit] or a [Batch]; a [Puller] serves callers that poll for
// records.
//
// Delivery is at least once. By default a failing record is tried five times
// over about five seconds, holding no worker between attempts, and is then
// written to "<topic>-dlt". It is rejected only after the broker has confirmed
// that write. While records keep failing and none succeeds, the container takes it
// for an outage: it keeps them, and probes until one succeeds. [Attempts], [Backoff],
// [RetryTopics], [OnFailure], [StrictAttempts] and [CircuitBreaker] change this.
package listener

// Package consumer reads Kafka topics in a consumer group, where each partition
// belongs to one member at a time.
//
//	ledger, err := factory.NewConsumer(cluster).Container(
//		consumer.Config{Group: "ledger", Topics: []string{"orders"}, Order: consumer.ByKey},
//		listener.Func[Order](post), listener.Concurrency(256))
//	if err != nil {
//		return err
//	}
//	return ledger.Run(ctx)
//
// Records may finish in any order that [Config].Order allows. A commit never
// passes an unfinished record, and tells the partition's next owner which later
// ones are finished, so a rebalance neither skips nor repeats any.
//
// [Consumer] offers the same guarantees to callers that poll.
package consumer

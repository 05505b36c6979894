// Package factory connects handlers to a Kafka cluster.
//
//	cluster := factory.Config{Brokers: []string{"localhost:9092"}}
//
//	c, err := factory.NewShare(cluster).Container(
//		share.Config{Group: "thumbnails", Topics: []string{"images"}},
//		listener.Func[Image](resize), listener.Concurrency(64))
//	if err != nil {
//		return err
//	}
//	return c.Run(ctx)
//
// [Config] holds the connection settings.
// [NewShare] builds listeners on share groups,
// [NewConsumer] on consumer groups, and [Register] builds several of either type
// from struct tags.
package factory

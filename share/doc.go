// Package share consumes Kafka share groups (KIP-932), where any number of
// members take records from the same partitions and settle each one by itself.
//
//	c, err := factory.NewShare(cluster).Container(
//		share.Config{Group: "thumbnails", Topics: []string{"images"}},
//		listener.Func[Image](resize), listener.Concurrency(64))
//	if err != nil {
//		return err
//	}
//	return c.Run(ctx)
//
// A member acquires records as its handlers free up, sends each outcome as it
// comes and renews the locks of what it holds, so a slow record stalls no other.
// [Consumer] is the same member as a pull API.
//
// Share groups need Kafka 4.1 or later, and lock renewal needs 4.2.
package share

// Package batch reads a fixed range of some topics to its end, as a named job
// that can be stopped, restarted and shared among any number of workers.
//
//	job, err := factory.NewConsumer(cluster).Job(batch.Config{Name: "reindex", Topics: []string{"orders"}})
//	if err != nil {
//		return err
//	}
//	return batch.Run(ctx, job, func(ctx context.Context, orders []*listener.Record[Order]) error {
//		return index(ctx, orders)
//	})
//
// [Run] calls a handler with chunks, and a [Reader] yields single records. By
// default the job's state is kept in Kafka, and each record is read at least
// once. With package sqlstore it is written exactly once.
package batch

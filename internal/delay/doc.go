// Package delay is the delay queue: compacted topics in which a group's records wait
// outside their partitions. [NewQueue] implements source.DelayQueue for a container,
// and the other functions serve programs that join no group:
//
//	topic, err := delay.EnsureTopic(ctx, client, group, entry.SourceTopic)
//	err = publisher.Publish(ctx, topic.BuildEntryMessage(entry, time.Now()))
//	for stored, err := range delay.ReadEntries(ctx, client, topic.Name) {
//		err = publisher.Publish(ctx, stored.BuildTombstone())
//	}
//
// docs/delay-queue-format.md specifies the topics and their records.
package delay

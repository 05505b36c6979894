CREATE TABLE hark_batch_checkpoints (job text NOT NULL, plan_id text NOT NULL, topic text NOT NULL, partition_id integer NOT NULL, next_offset bigint NOT NULL, skipped bigint NOT NULL, epoch bigint NOT NULL, PRIMARY KEY (job, plan_id, topic, partition_id));
CREATE TABLE hark_batch_jobs (job text NOT NULL, plan_id text NOT NULL, plan_range text NOT NULL, PRIMARY KEY (job));
INSERT INTO hark_batch_jobs VALUES ('load orders', '7f800abb-1bc0-4257-a6b2-1f9938d2045c', '{"version":1,"asked":"from 2026-01-05T09:30:00Z until 2026-01-05T10:30:00Z, golden-00000000-orders/0 from offset 1","topics":{"golden-00000000-orders":{"id":"a43023ed-4122-37c9-d3ca-46fb1e8dbedb","partitions":[{"start":1,"end":6},{"start":0,"end":6}]}}}');
INSERT INTO hark_batch_checkpoints VALUES ('load orders', '7f800abb-1bc0-4257-a6b2-1f9938d2045c', 'golden-00000000-orders', 0, 6, 0, 1);
INSERT INTO hark_batch_checkpoints VALUES ('load orders', '7f800abb-1bc0-4257-a6b2-1f9938d2045c', 'golden-00000000-orders', 1, 3, 1, 1);

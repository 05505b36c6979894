CREATE TABLE hark_batch_checkpoints ( job TEXT NOT NULL, plan_id TEXT NOT NULL, topic TEXT NOT NULL, partition_id INTEGER NOT NULL, next_offset BIGINT NOT NULL, skipped BIGINT NOT NULL, epoch BIGINT NOT NULL, PRIMARY KEY (job, plan_id, topic, partition_id));
CREATE TABLE hark_batch_jobs ( job TEXT NOT NULL PRIMARY KEY, plan_id TEXT NOT NULL, plan_range TEXT NOT NULL);
INSERT INTO hark_batch_jobs VALUES ('load orders', '01d44874-de48-466e-8779-b98c9d38cbd3', '{"version":1,"asked":"from 2026-01-05T09:30:00Z until 2026-01-05T10:30:00Z, golden-00000000-orders/0 from offset 1","topics":{"golden-00000000-orders":{"id":"5b530ac5-1d95-274b-4cbd-62d0dc8e58fd","partitions":[{"start":1,"end":6},{"start":0,"end":6}]}}}');
INSERT INTO hark_batch_checkpoints VALUES ('load orders', '01d44874-de48-466e-8779-b98c9d38cbd3', 'golden-00000000-orders', 0, 6, 0, 1);
INSERT INTO hark_batch_checkpoints VALUES ('load orders', '01d44874-de48-466e-8779-b98c9d38cbd3', 'golden-00000000-orders', 1, 3, 1, 1);

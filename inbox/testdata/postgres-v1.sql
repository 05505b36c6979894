CREATE TABLE IF NOT EXISTS "hark_inbox_version" (
  version INTEGER NOT NULL PRIMARY KEY
);
CREATE TABLE IF NOT EXISTS "hark_inbox" (
  scope BIGINT NOT NULL,
  mark TEXT COLLATE "C" NOT NULL,
  topic_id BIGINT NOT NULL,
  marked_at BIGINT NOT NULL,
  PRIMARY KEY (scope, mark) INCLUDE (marked_at)
);
CREATE TABLE IF NOT EXISTS "hark_inbox_pruning" (
  group_id TEXT NOT NULL,
  topic TEXT NOT NULL,
  due_at BIGINT NOT NULL,
  sweep_at BIGINT NOT NULL,
  history TEXT NOT NULL,
  PRIMARY KEY (group_id, topic)
);
INSERT INTO "hark_inbox_version" (version) VALUES (1) ON CONFLICT DO NOTHING;

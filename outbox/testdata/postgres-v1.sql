CREATE TABLE IF NOT EXISTS "hark_outbox_version" (
  version INTEGER NOT NULL PRIMARY KEY
);
CREATE TABLE IF NOT EXISTS "hark_outbox" (
  id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  created_at BIGINT NOT NULL,
  message_id TEXT NOT NULL,
  topic TEXT NOT NULL,
  partition_id INTEGER,
  timestamp_ms BIGINT,
  message_key BYTEA,
  message_value BYTEA,
  headers BYTEA NOT NULL
);
CREATE TABLE IF NOT EXISTS "hark_outbox_refused" (
  id BIGINT NOT NULL,
  created_at BIGINT NOT NULL,
  message_id TEXT NOT NULL,
  topic TEXT NOT NULL,
  partition_id INTEGER,
  timestamp_ms BIGINT,
  message_key BYTEA,
  message_value BYTEA,
  headers BYTEA NOT NULL,
  refused_at BIGINT NOT NULL,
  reason TEXT NOT NULL,
  PRIMARY KEY (id, message_id)
);
CREATE TABLE IF NOT EXISTS "hark_outbox_lease" (
  id INTEGER NOT NULL PRIMARY KEY,
  owner TEXT NOT NULL,
  expires_at BIGINT NOT NULL
);
INSERT INTO "hark_outbox_version" (version) VALUES (1) ON CONFLICT DO NOTHING;

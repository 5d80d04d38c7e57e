CREATE TABLE IF NOT EXISTS claims (
    token INTEGER PRIMARY KEY,
    prefix TEXT NOT NULL,
    name TEXT NOT NULL,
    id TEXT NOT NULL,
    mode INTEGER NOT NULL,
    label TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    granted_at INTEGER,
    revoked INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS claims_by_name ON claims (prefix, name);
CREATE INDEX IF NOT EXISTS claims_by_id ON claims (id);
CREATE TABLE IF NOT EXISTS stamps (
    prefix TEXT,
    name TEXT,
    made_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (prefix, name)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS token_offsets (
    prefix TEXT PRIMARY KEY,
    token_offset INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS state AS SELECT 0 AS last_token, 0 AS uptime;
PRAGMA application_id = 0x464c434b;
PRAGMA user_version = 1;

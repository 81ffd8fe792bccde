-- The `delete_after` of the configuration under which it was last used. Without one, only a command destroys it.
ALTER TABLE workspaces ADD COLUMN delete_after_ms INTEGER;
-- The image that it last woke with, on a backend that starts one afresh at each wake.
ALTER TABLE workspaces ADD COLUMN image TEXT;

-- A row for each change that dropped a secret, until the files hold no copy of that.
CREATE TABLE dropped_secrets (serial INTEGER PRIMARY KEY AUTOINCREMENT) STRICT;
-- Format 1 kept no such note, so one may be due.
INSERT INTO dropped_secrets SELECT NULL FROM workspaces LIMIT 1;

-- In milliseconds since 1970. The tokens of format 1 never expire, and have an agent's rights.
ALTER TABLE tokens ADD COLUMN expires_ms INTEGER;
ALTER TABLE tokens ADD COLUMN only_reads INTEGER NOT NULL DEFAULT 0;

-- The SHA-256 of each link's secret. `token` is the digest of the token that made it, and `served_at` the host's port
-- in its URL.
CREATE TABLE links (
    serial INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    token TEXT,
    file TEXT,
    port INTEGER,
    expires_ms INTEGER NOT NULL,
    served_at INTEGER NOT NULL,
    CHECK ((file IS NULL) != (port IS NULL))
) STRICT;
CREATE INDEX links_by_maker ON links (workspace, token);
CREATE TRIGGER links_end_with_their_token AFTER DELETE ON tokens BEGIN
    DELETE FROM links WHERE workspace = old.workspace AND token = old.digest;
END;

-- What a workspace used in a span of at most an hour, and the bytes that it stored at the end. No column is named
-- `workspace`, so that the rows outlast it.
CREATE TABLE usage (
    serial INTEGER PRIMARY KEY,
    workspace_id TEXT NOT NULL,
    owner TEXT,
    began_ms INTEGER NOT NULL,
    ended_ms INTEGER NOT NULL,
    wakes INTEGER NOT NULL DEFAULT 0,
    awake_ms INTEGER NOT NULL DEFAULT 0,
    cpu_ms INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX usage_by_workspace ON usage (workspace_id);
CREATE INDEX usage_by_owner ON usage (owner, workspace_id);
-- What may have made its files differ from a new workspace's: `*` for anything, or the digest of an app's servers.
ALTER TABLE workspaces ADD COLUMN touched_by TEXT;
UPDATE workspaces SET touched_by = '*' WHERE has_run_agent_code OR id IN (SELECT workspace FROM uploads);

-- A workspace's own limits, as a JSON object of numbers.
ALTER TABLE workspace_settings ADD COLUMN limits TEXT NOT NULL DEFAULT '{}';

-- What the timeline shows of an event. `workspace` and `began_us` name it, and it is rewritten until it has ended.
-- The long columns come last, so that a list need not read them.
ALTER TABLE events ADD COLUMN exit_code INTEGER;
ALTER TABLE events ADD COLUMN checkpoint INTEGER;
ALTER TABLE events ADD COLUMN deletes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE events ADD COLUMN has_more_paths INTEGER NOT NULL DEFAULT 0;
ALTER TABLE events ADD COLUMN remark TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN about TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN error TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN changes TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN paths TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN arguments TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN output TEXT NOT NULL DEFAULT '';
CREATE INDEX events_by_time ON events (workspace, began_us);
-- When the newest of its events that were dropped had begun.
ALTER TABLE workspaces ADD COLUMN events_cut_us INTEGER;

-- Why an MCP server last failed, until it works again. `fingerprint` is that of its definition then.
CREATE TABLE server_failures (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    error TEXT NOT NULL,
    failed_ms INTEGER NOT NULL,
    PRIMARY KEY (workspace, name)
) STRICT;

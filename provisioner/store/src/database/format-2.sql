-- The `delete_after` of the configuration under which it was last used. Without one, only a command destroys it.
ALTER TABLE workspaces ADD COLUMN delete_after_ms INTEGER;

-- A row for each change that dropped a secret, until the files hold no copy of that.
CREATE TABLE dropped_secrets (serial INTEGER PRIMARY KEY AUTOINCREMENT) STRICT;
-- Format 1 kept no such note, so one may be due.
INSERT INTO dropped_secrets SELECT NULL FROM workspaces LIMIT 1;

-- In milliseconds since 1970. The tokens of format 1 never expire, and have an agent's rights.
ALTER TABLE tokens ADD COLUMN expires_ms INTEGER;
ALTER TABLE tokens ADD COLUMN only_reads INTEGER NOT NULL DEFAULT 0;

-- What may have made its files differ from a new workspace's: `*` for anything, or the digest of an app's servers.
ALTER TABLE workspaces ADD COLUMN touched_by TEXT;
UPDATE workspaces SET touched_by = '*' WHERE has_run_agent_code OR id IN (SELECT workspace FROM uploads);

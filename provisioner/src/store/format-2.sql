-- The `delete_after` of the configuration under which it was last used. Without one, only a command destroys it.
ALTER TABLE workspaces ADD COLUMN delete_after_ms INTEGER;

-- As in format 1, with `padding`. SQLite leaves stray copies of the rows that it moves between pages, even with
-- `secure_delete`. A page of padding pushes what follows to overflow pages, which never move and are wiped when freed.
CREATE TABLE padded_settings (
    workspace TEXT PRIMARY KEY,
    revision TEXT NOT NULL,
    owner TEXT,
    labels TEXT NOT NULL,
    padding BLOB NOT NULL,
    env TEXT NOT NULL,
    secrets TEXT NOT NULL,
    servers TEXT NOT NULL
) STRICT;
INSERT INTO padded_settings
SELECT workspace, revision, owner, labels, zeroblob(iif(env || secrets || servers = '{}{}[]', 0, 4096)), env, secrets, servers
FROM workspace_settings;
DROP TABLE workspace_settings;
ALTER TABLE padded_settings RENAME TO workspace_settings;

-- A row for each change that dropped a secret, until the files hold no copy of that.
CREATE TABLE dropped_secrets (serial INTEGER PRIMARY KEY AUTOINCREMENT) STRICT;
INSERT INTO dropped_secrets SELECT NULL FROM workspaces LIMIT 1;

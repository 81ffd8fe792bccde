-- Destroying a workspace deletes its row here, and its rows in every table that has a column `workspace`.
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    -- Since 1970.
    created_ms INTEGER NOT NULL,
    last_used_ms INTEGER NOT NULL,
    -- From its first wake.
    backend TEXT,
    has_run_agent_code INTEGER NOT NULL DEFAULT 0,
    -- The digest of the `setup` and `extra_pip` that last ran to their end.
    setup TEXT,
    -- What has begun and is not finished.
    erasure TEXT CHECK (erasure IN ('reset', 'agent-reset', 'import', 'destroy'))
) STRICT, WITHOUT ROWID;

-- Fingerprints of what napbox put in `<workdir>/skills/<folder>`, and of what it is about to.
CREATE TABLE skill_deliveries (
    workspace TEXT NOT NULL,
    folder TEXT NOT NULL,
    delivered TEXT,
    intended TEXT,
    is_superseded INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (workspace, folder)
) STRICT, WITHOUT ROWID;

-- A skill that was added, and lies in `added-skills/<files>`, or without `files` one that was removed.
CREATE TABLE skill_changes (
    workspace TEXT NOT NULL,
    folder TEXT NOT NULL,
    name TEXT NOT NULL,
    files TEXT,
    PRIMARY KEY (workspace, folder)
) STRICT, WITHOUT ROWID;

-- What an MCP server listed, as JSON. An empty `workspace` means that every workspace may use it.
CREATE TABLE catalogues (
    workspace TEXT NOT NULL,
    key TEXT NOT NULL,
    catalogue TEXT NOT NULL,
    PRIMARY KEY (workspace, key)
) STRICT;

-- Where files were uploaded: from the workdir, or absolute in the project.
CREATE TABLE uploads (
    workspace TEXT NOT NULL,
    path TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
) STRICT, WITHOUT ROWID;

-- What a workspace has on top of the configuration. `labels`, `env` and `secrets` are JSON objects of strings, and
-- `servers` is a JSON list of added and removed servers. `revision` is new with each change.
CREATE TABLE workspace_settings (
    workspace TEXT PRIMARY KEY,
    revision TEXT NOT NULL,
    owner TEXT,
    labels TEXT NOT NULL,
    env TEXT NOT NULL,
    secrets TEXT NOT NULL,
    servers TEXT NOT NULL
) STRICT;

-- The SHA-256 of each token that opens one workspace.
CREATE TABLE tokens (
    serial INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE
) STRICT;
CREATE INDEX tokens_by_workspace ON tokens (workspace);

-- What a backend keeps for a workspace away from this host, or is about to. `key` is in the names or labels of that.
CREATE TABLE remotes (
    workspace TEXT PRIMARY KEY,
    backend TEXT NOT NULL,
    key TEXT NOT NULL UNIQUE,
    -- These two are known from the first start.
    storage TEXT,
    workdir TEXT,
    -- A sandbox has run since the mirror was last known to be current.
    is_unsynced INTEGER NOT NULL DEFAULT 0,
    -- The sandbox's skills and offloads are to be removed.
    is_reset INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- The digests that a mirrored path had on each side when the two last agreed; empty where it was absent.
CREATE TABLE mirrored (
    workspace TEXT NOT NULL,
    path TEXT NOT NULL,
    on_host TEXT NOT NULL,
    in_sandbox TEXT NOT NULL,
    -- What is being put on the host, so that a crash never looks like a change made there.
    intended TEXT,
    PRIMARY KEY (workspace, path)
) STRICT, WITHOUT ROWID;

-- The latest calls, wakes and sleeps of each workspace. `subject` is a tool's name or a reason, and never an argument.
CREATE TABLE events (
    serial INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    outcome TEXT NOT NULL,
    began_us INTEGER NOT NULL,
    took_us INTEGER NOT NULL
) STRICT;
CREATE INDEX events_by_workspace ON events (workspace, kind);

-- JSON that the layers above a workspace keep with it. The row with number 0 holds a shelf's last number.
CREATE TABLE documents (
    workspace TEXT NOT NULL,
    shelf TEXT NOT NULL,
    number INTEGER NOT NULL,
    body TEXT NOT NULL,
    -- From when it needs somebody's attention.
    due_ms INTEGER,
    PRIMARY KEY (workspace, shelf, number)
) STRICT;
CREATE INDEX documents_due ON documents (shelf, due_ms) WHERE due_ms IS NOT NULL;

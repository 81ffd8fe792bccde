-- A workspace has a row from its first wake.
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    backend TEXT NOT NULL
) STRICT, WITHOUT ROWID;

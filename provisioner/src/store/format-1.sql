-- A workspace has a row from its first wake.
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    backend TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- Fingerprints of what napbox put in `<workdir>/skills/<folder>`, and of what it is about to.
CREATE TABLE skill_deliveries (
    workspace TEXT NOT NULL,
    folder TEXT NOT NULL,
    delivered TEXT,
    intended TEXT,
    PRIMARY KEY (workspace, folder)
) STRICT, WITHOUT ROWID;

CREATE TABLE ledger (
    renyi_order REAL NOT NULL
);

CREATE TABLE studies (
    id TEXT PRIMARY KEY,
    cohort TEXT NOT NULL,
    open INTEGER NOT NULL,
    plan TEXT NOT NULL,         -- a digest of the plan as approved
    epsilon REAL,               -- NULL without noise
    colluding_epsilon REAL,
    round INTEGER NOT NULL DEFAULT 0
);

-- The latest release of each open study: noisy, and not yet masked.
CREATE TABLE replies (
    study TEXT PRIMARY KEY REFERENCES studies,
    request TEXT NOT NULL,
    words BLOB NOT NULL
);

-- What a study costs each patient of a part: all that is planned while it is open, then what was released.
-- The cost is NULL for sums without noise, after which no guarantee is claimed.
CREATE TABLE costs (
    study TEXT NOT NULL REFERENCES studies,
    part TEXT NOT NULL,
    cost REAL,
    PRIMARY KEY (study, part)
);

CREATE TABLE participants (
    patient TEXT NOT NULL,      -- a keyed hash of the ID, here and below
    study TEXT NOT NULL REFERENCES studies,
    part TEXT NOT NULL,
    PRIMARY KEY (patient, study)
) WITHOUT ROWID;

CREATE TABLE calls (
    study TEXT NOT NULL REFERENCES studies,
    release TEXT NOT NULL,
    made INTEGER NOT NULL,
    PRIMARY KEY (study, release)
);

CREATE TABLE marks (
    mark TEXT PRIMARY KEY,      -- a keyed hash of a DICOM object's UID, or of a dose
    patient TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE excluded (
    patient TEXT PRIMARY KEY
) WITHOUT ROWID;

CREATE TABLE log (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
    study TEXT NOT NULL,
    event TEXT NOT NULL,
    detail TEXT NOT NULL
);

CREATE TRIGGER log_keeps_its_rows BEFORE DELETE ON log BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
CREATE TRIGGER log_keeps_its_text BEFORE UPDATE ON log BEGIN SELECT raise(ABORT, 'the log is append-only'); END;

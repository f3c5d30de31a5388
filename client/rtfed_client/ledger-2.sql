-- From format 1 to 2. A new ledger is made in format 1 and takes the same way. No row is changed or deleted.

-- Format 1 hashed an ID as it was spelt. Each such key stands for itself until its patient is recognised.
CREATE TABLE former_keys (
    key TEXT PRIMARY KEY
) WITHOUT ROWID;

INSERT INTO former_keys SELECT patient FROM participants UNION SELECT patient FROM excluded;

CREATE TABLE aliases (
    former TEXT NOT NULL REFERENCES former_keys,
    patient TEXT NOT NULL,      -- a keyed hash of the ID's canonical form
    draw REAL NOT NULL,         -- that decided between training and held out
    PRIMARY KEY (former, patient)
);

-- The cohorts whose IDs have been tried against the former keys.
CREATE TABLE searched (
    cohort TEXT PRIMARY KEY
);

-- Those who were in a study's cohort and took no part. They bear no cost.
CREATE TABLE passed_over (
    patient TEXT NOT NULL,
    study TEXT NOT NULL REFERENCES studies,
    PRIMARY KEY (patient, study)
) WITHOUT ROWID;

-- The feature caches that approvals have filled.
CREATE TABLE caches (
    folder TEXT PRIMARY KEY
);

CREATE VIEW charges AS
SELECT coalesce(aliases.patient, participants.patient) AS patient, study, part
FROM participants LEFT JOIN aliases ON former = participants.patient;

CREATE VIEW excluded_patients AS
SELECT DISTINCT coalesce(aliases.patient, excluded.patient) AS patient
FROM excluded LEFT JOIN aliases ON former = excluded.patient;

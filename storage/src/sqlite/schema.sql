-- Every name starts with huey_, and no pragma holds a version, so that an application can keep
-- its own tables and migrations in the same database.

CREATE TABLE huey_format (version INTEGER NOT NULL);

-- Unfinished tasks. `list` is the instance, a slash, the state's letter and the place.
CREATE TABLE huey_task (
    arrival    INTEGER PRIMARY KEY,
    instance   TEXT    NOT NULL,
    id         TEXT    NOT NULL,
    list       TEXT    NOT NULL,
    rank       INTEGER NOT NULL,
    name       TEXT    NOT NULL,
    queue      TEXT    NOT NULL,
    task_group TEXT    NOT NULL,
    priority   INTEGER NOT NULL,
    due        INTEGER NOT NULL,
    token      INTEGER NOT NULL,
    strikes    INTEGER NOT NULL,
    body       BLOB    NOT NULL
);
CREATE UNIQUE INDEX huey_task_id ON huey_task (id, instance);
CREATE INDEX huey_task_list ON huey_task (list, rank);

CREATE TABLE huey_entry (
    instance TEXT    NOT NULL,
    key      TEXT    NOT NULL,
    expires  INTEGER NOT NULL,
    value    BLOB    NOT NULL
);
CREATE UNIQUE INDEX huey_entry_key ON huey_entry (instance, key);
CREATE INDEX huey_entry_expires ON huey_entry (instance, expires);

CREATE TABLE huey_permit (
    instance TEXT    NOT NULL,
    holder   TEXT    NOT NULL,
    line     TEXT    NOT NULL,
    expires  INTEGER NOT NULL,
    PRIMARY KEY (instance, holder, line)
) WITHOUT ROWID;
CREATE INDEX huey_permit_line ON huey_permit (instance, line, expires);
CREATE INDEX huey_permit_expires ON huey_permit (instance, expires);

-- Lines (wait lists) that have parked tasks. `wake` is when a claim should next check the line. A
-- capacity of -1 is a gate.
CREATE TABLE huey_line (
    instance TEXT    NOT NULL,
    name     TEXT    NOT NULL,
    capacity INTEGER NOT NULL,
    wake     INTEGER NOT NULL,
    PRIMARY KEY (instance, name)
) WITHOUT ROWID;
CREATE INDEX huey_line_wake ON huey_line (instance, wake);

-- The answer to each sender's last commit, so that sending it again is harmless. Senders are random
-- numbers, so they do not collide between instances.
CREATE TABLE huey_answer (
    sender  INTEGER PRIMARY KEY,
    expires INTEGER NOT NULL,
    answer  BLOB    NOT NULL
);

-- The tables that format 2 adds. Every unfinished task is in exactly one run or in exactly one claim.
--
-- Some queries on these tables write a column as `last + 0` or `list || ''`. That leaves its value as it
-- is, and keeps the planner from using the plain index on that column.

-- Each value is the first of 32 numbers for the order of arrival, so that a commit can number its
-- tasks without gaps. Whoever may use the schema may use it, so roles need rights only on tables.
CREATE SEQUENCE huey.arrival INCREMENT 32 START 32;
GRANT USAGE ON SEQUENCE huey.arrival TO PUBLIC;

-- A run is up to 32 ready, scheduled or parked tasks that arrived one after another and wait in the
-- same place. It is claimed or made ready with one write. `list` ends with the state's letter and
-- the place. `sizes` has the length of each body.
CREATE TABLE huey.run (
    rank     bigint    NOT NULL,
    first    bigint    NOT NULL,
    last     bigint    NOT NULL,
    priority integer   NOT NULL,
    list     text COLLATE "C" NOT NULL,
    queue    text COLLATE "C" NOT NULL,
    ids      text[]    NOT NULL,
    sizes    integer[] NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0,
        vacuum_index_cleanup = on);
CREATE INDEX run_list ON huey.run (list, rank, first);
ALTER TABLE huey.run ADD PRIMARY KEY (last);

-- The tasks that are left of a claim, in parts of up to 32. While a part has `arrivals`, those are the
-- arrivals of its `ids`, in the same order.
CREATE TABLE huey.claim (
    token    bigint  NOT NULL,
    part     bigint  NOT NULL,
    instance text COLLATE "C" NOT NULL,
    lease    text COLLATE "C" NOT NULL,
    ids      text[]  NOT NULL,
    arrivals int8multirange,
    PRIMARY KEY (token, part)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0,
        vacuum_index_cleanup = on);
CREATE INDEX claim_lease ON huey.claim (instance, lease);

-- The number of tasks in a list is the sum of its rows here. Writers only add rows, so that they
-- never wait for each other, and tallies.sql merges the rows now and then.
CREATE TABLE huey.tally (
    amount bigint NOT NULL,
    list   text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0,
        vacuum_index_cleanup = on);
CREATE INDEX tally_list ON huey.tally (list);
-- This finds the lists that tasks have left.
CREATE INDEX tally_left ON huey.tally ((list || '')) WHERE amount < 0;
-- Without this, a publication of all tables would forbid deleting from a table that has no key.
ALTER TABLE huey.tally REPLICA IDENTITY FULL;

-- For a line with many permits, a number that its live permits do not exceed. While that is below
-- the line's limit, they need not be counted. A row may be deleted at any time.
CREATE TABLE huey.permit_bound (
    bound bigint NOT NULL,
    line  text COLLATE "C" PRIMARY KEY
) WITH (fillfactor = 20);

-- Records that were stored together, and whose keys start with the same `name`. Writing a row and its
-- index entries once for many records costs a fraction of writing one for each. A key is either here or in
-- `entry`, and is moved there before it is changed. The fields of a row are sorted.
CREATE TABLE huey.bucket (
    expires    bigint  NOT NULL,
    name       text COLLATE "C" NOT NULL,
    last_field text COLLATE "C" NOT NULL,
    instance   text COLLATE "C" NOT NULL,
    fields     text[] COLLATE "C" NOT NULL,
    records    bytea[] NOT NULL,
    PRIMARY KEY (name, last_field)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);
-- Records are much alike, and LZ4 shrinks them for less than it costs to write them whole. The default
-- method is too slow for that, so a server that was built without LZ4 does not compress them.
-- Without PLAIN, Postgres would move the other columns out of the row before it compressed `records`.
ALTER TABLE huey.bucket
    ALTER name SET STORAGE PLAIN, ALTER last_field SET STORAGE PLAIN, ALTER instance SET STORAGE PLAIN,
    ALTER fields SET STORAGE PLAIN, ALTER records SET STORAGE MAIN;
DO $lz4$
BEGIN
    ALTER TABLE huey.bucket ALTER records SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    ALTER TABLE huey.bucket SET (toast_tuple_target = 8160);
END $lz4$;
CREATE INDEX bucket_expires ON huey.bucket (instance, expires);

-- A task on its way into a run.
CREATE TYPE huey.placed AS (
    list text COLLATE "C", due bigint, arrival bigint, queue text COLLATE "C", priority integer,
    id text, size integer
);

-- A task as `find` and `list` return it. For a claimed task, `list` has the letter c and the lease.
CREATE TYPE huey.stored AS (
    list text, token bigint, id text, name text, queue text, task_group text, priority integer,
    body bytea, arrival bigint, due bigint, strikes bigint
);

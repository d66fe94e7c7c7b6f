-- The reads of keys and permits, the warnings, and the sweep.

CREATE OR REPLACE FUNCTION huey.get(
    _instance text, _keys text[], OUT _now bigint, OUT _values bytea[]
) LANGUAGE plpgsql AS $$
BEGIN
    _now := huey.now();
    _values := ARRAY(
        SELECT coalesce((SELECT value FROM huey.entry WHERE key = _instance || '/' || k AND expires > _now),
                        (SELECT * FROM huey.bucket_value(_instance || '/' || k, _now)))
        FROM unnest(_keys) k);
END $$;

-- Returns the first live keys with a prefix that sort after `_after`. `_end` sorts after every key
-- that has the prefix. If it is NULL, the scan ends with the instance's keys: '0' is the character
-- after '/'.
CREATE OR REPLACE FUNCTION huey.first_entries(
    _instance text, _prefix text, _after text, _end text, _limit bigint
) RETURNS TABLE (_key text, _value bytea, _expires bigint) LANGUAGE plpgsql AS $$
DECLARE
    _namespace constant text := _instance || '/';
    _now constant bigint := huey.now();
    _from constant text := _namespace || greatest(_prefix COLLATE "C", _after);
    _before constant text := coalesce(_namespace || _end, _instance || '0');
BEGIN
    RETURN QUERY
        SELECT substr(key, length(_namespace) + 1) COLLATE "default", value, expires
        FROM ((SELECT key, value, expires FROM huey.entry
               WHERE key >= _from AND key > _namespace || _after AND key < _before AND expires > _now
               ORDER BY key LIMIT _limit)
              UNION ALL
              SELECT key COLLATE "C", value, expires
              FROM huey.bucket_entries(_from, _before, false, _limit, _now)) entries
        WHERE key >= _from AND key > _namespace || _after AND key < _before
        ORDER BY key LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION huey.scan(
    _instance text, _prefix text, _after text, _end text, _limit bigint
) RETURNS TABLE (_key text, _value bytea) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT e._key, e._value FROM huey.first_entries(_instance, _prefix, _after, _end, _limit) e;
END $$;

CREATE OR REPLACE FUNCTION huey.scan_back(_instance text, _from text, _before text, _limit bigint)
RETURNS TABLE (_key text, _value bytea) LANGUAGE plpgsql AS $$
DECLARE
    _namespace constant text := _instance || '/';
    _now constant bigint := huey.now();
BEGIN
    RETURN QUERY
        SELECT substr(key, length(_namespace) + 1) COLLATE "default", value
        FROM ((SELECT key, value FROM huey.entry
               WHERE key >= _namespace || _from AND key < _namespace || _before AND expires > _now
               ORDER BY key DESC LIMIT _limit)
              UNION ALL
              SELECT key COLLATE "C", value
              FROM huey.bucket_entries(_namespace || _from, _namespace || _before, true, _limit, _now)) entries
        WHERE key >= _namespace || _from AND key < _namespace || _before
        ORDER BY key DESC LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION huey.holders(_instance text, _line text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    _now constant bigint := huey.now();
BEGIN
    RETURN ARRAY(SELECT substr(holder, length(_instance) + 2) FROM huey.permit
                 WHERE on_line = _instance || '/' || _line AND expires > _now ORDER BY 1);
END $$;

CREATE OR REPLACE FUNCTION huey.export_keys(
    _instance text, _prefix text, _after text, _end text, _limit bigint, _bytes bigint
) RETURNS TABLE (_key text, _value bytea, _expires bigint, _time bigint) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
        SELECT key, value, expires, huey.now()
        FROM (SELECT *, sum(octet_length(value)) OVER (ROWS UNBOUNDED PRECEDING) AS total
              FROM huey.first_entries(_instance, _prefix, _after, _end, _limit) AS e (key, value, expires)) summed
        WHERE total - octet_length(value) < _bytes;
END $$;

-- Returns the permits that sort after the holder `_by` and the line `_on`.
CREATE OR REPLACE FUNCTION huey.export_permits(_instance text, _by text, _on text, _limit bigint)
RETURNS TABLE (_line text, _holder text, _expires bigint, _time bigint) LANGUAGE plpgsql AS $$
DECLARE
    _namespace constant text := _instance || '/';
BEGIN
    RETURN QUERY
        SELECT substr(line, length(_namespace) + 1) COLLATE "default",
               substr(holder, length(_namespace) + 1) COLLATE "default", expires, huey.now()
        FROM huey.permit
        WHERE (holder, line) > (_namespace || _by, _namespace || _on) AND holder < _instance || '0'
        ORDER BY holder, line LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION huey.export_lines(_instance text, _lines text[])
RETURNS TABLE (_line text, _capacity bigint) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
        SELECT l, capacity FROM unnest(_lines) l,
            LATERAL (SELECT capacity FROM huey.line WHERE name = _instance || '/' || l OFFSET 0) r;
END $$;

-- Returns the tables whose rows are soon deleted. Those that this format does not have are NULL.
CREATE OR REPLACE FUNCTION huey.busy_tables() RETURNS oid[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY[to_regclass('huey.message'), to_regclass('huey.run'), to_regclass('huey.claim'),
                 to_regclass('huey.tally'), to_regclass('huey.entry'), to_regclass('huey.permit'),
                 to_regclass('huey.bucket'),
                 CASE WHEN to_regclass('huey.run') IS NULL THEN to_regclass('huey.task') END]::oid[]
$$;

-- Returns a warning for each thing that keeps vacuum from removing dead rows. A session is reported
-- once its oldest snapshot or transaction is 5,000 commits behind, or 1,000 commits behind and a
-- minute old.
CREATE OR REPLACE FUNCTION huey.warnings(_instance text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT format('the transaction of Postgres process %s (%s) is %s commits old and holds back '
                  'vacuum, so claims slow down; end it, and set idle_in_transaction_session_timeout',
                  pid, concat_ws(', ', usename, nullif(application_name, '')), behind)
    FROM pg_stat_activity, greatest(age(backend_xmin), age(backend_xid)) AS behind
    WHERE (datname = current_database() OR datname IS NULL) AND behind > 1000
      AND coalesce(backend_type, '') <> 'autovacuum worker'
      AND (xact_start < now() - interval '1 minute' OR behind > 5000)
    UNION ALL
    SELECT format('the replication slot %s holds back vacuum, so claims slow down; '
                  'let its replica catch up, or drop it', slot_name)
    FROM pg_replication_slots WHERE age(xmin) > 5000
    UNION ALL
    SELECT format('the prepared transaction %s holds back vacuum, so claims slow down; '
                  'commit it or roll it back', gid)
    FROM pg_prepared_xacts WHERE database = current_database() AND age(transaction) > 5000
    UNION ALL
    SELECT format('vacuum is %s dead rows behind in %s, so claims slow down; run VACUUM on it, '
                  'and lower autovacuum_naptime', n_dead_tup, relid::regclass)
    FROM pg_stat_user_tables
    WHERE relid = ANY (huey.busy_tables()) AND n_dead_tup > 500000 + n_live_tup
    UNION ALL
    SELECT 'autovacuum is off, so the tables of tasks grow without end; switch it on'
    WHERE NOT current_setting('autovacuum')::boolean
$$;

-- Lists the tables that have many dead rows and that this role may vacuum, in the form that VACUUM
-- takes. A row of `bucket` is about twenty times as large as the others.
CREATE OR REPLACE FUNCTION huey.bloated(_instance text) RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
    WHERE oid = ANY (huey.busy_tables())
      AND pg_has_role(relowner, 'USAGE')
      AND pg_stat_get_dead_tuples(oid) > CASE relname WHEN 'bucket' THEN 2500 ELSE 50000 END
                                         + pg_stat_get_live_tuples(oid) / 5
$$;

-- Deletes what has expired, but no keys that expired before `_from` (see hints.rs). Returns how many
-- keys and permits that was, and the expiry of the last key.
CREATE OR REPLACE FUNCTION huey.sweep_from(
    _instance text, _limit bigint, _from bigint, OUT _swept bigint, OUT _last_expiry bigint
) LANGUAGE plpgsql AS $$
DECLARE
    _now constant bigint := huey.now();
    _swept_keys bigint;  _swept_permits bigint;
BEGIN
    WITH swept AS (
        DELETE FROM huey.entry WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM huey.entry
            WHERE instance = _instance AND expires BETWEEN _from AND _now AND expires < 9007199254740991
            ORDER BY expires LIMIT _limit FOR UPDATE SKIP LOCKED))
        RETURNING expires
    )
    SELECT count(*), coalesce(max(expires), _from) INTO _swept_keys, _last_expiry FROM swept;

    DELETE FROM huey.permit WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM huey.permit
        WHERE instance = _instance AND expires <= _now AND expires < 9007199254740991
        ORDER BY expires LIMIT _limit FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _swept_permits = ROW_COUNT;
    DELETE FROM huey.answer WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM huey.answer WHERE expires <= _now LIMIT _limit FOR UPDATE SKIP LOCKED));
    PERFORM huey.tidy_counts(_instance);
    _swept := _swept_keys + _swept_permits;
END $$;

CREATE OR REPLACE FUNCTION huey.sweep(_instance text, _limit bigint) RETURNS bigint
LANGUAGE sql AS $$ SELECT _swept FROM huey.sweep_from(_instance, _limit, 0) $$;

-- Reading and changing the records that are stored in `bucket`. A record's key is its bucket's `name`
-- and then its field, which has 23 characters. buckets.rs decides which records go there.

-- Returns the row that holds a key, if any. The key starts with its instance.
CREATE OR REPLACE FUNCTION huey.bucket_of(_key text) RETURNS SETOF huey.bucket
LANGUAGE sql STABLE AS $$
    SELECT * FROM huey.bucket
    WHERE name = left(_key, -23) AND last_field >= right(_key, 23) AND right(_key, 23) = ANY (fields)
    ORDER BY last_field LIMIT 1
$$;

-- Returns whether a key could be in a bucket. Its field would start with the version of a UUID.
CREATE OR REPLACE FUNCTION huey.fits_bucket(_key text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT starts_with(right(_key, 23), '-7')
$$;

-- Returns the value of a key that is in a bucket and has not expired, or else no row.
CREATE OR REPLACE FUNCTION huey.bucket_value(_key text, _now bigint) RETURNS SETOF bytea
LANGUAGE sql STABLE AS $$
    SELECT records[array_position(fields, right(_key, 23))] FROM huey.bucket_of(_key)
    WHERE huey.fits_bucket(_key) AND expires > _now
$$;

-- Returns, in no order, at least the first `_limit` live keys after `_from`, or the last before
-- `_before`, of those in buckets. The caller must filter them, since some are outside these bounds.
CREATE OR REPLACE FUNCTION huey.bucket_entries(
    _from text, _before text, _is_descending boolean, _limit bigint, _now bigint
) RETURNS TABLE (key text, value bytea, expires bigint) LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- `_from` may be a key inside a bucket, whose name is then the start of that key. A name ends with
    -- the 13 characters of a UUID that come before its field.
    _least_name constant text := coalesce(substring(_from FROM '^[^/]*/[^/]*/.{13}'), _from);
    _candidates refcursor;
    _row tid;  _rows tid[];  _name text;  _last_name text;  _size integer;  _count bigint := 0;
BEGIN
    IF _is_descending THEN
        OPEN _candidates FOR SELECT ctid, name, cardinality(fields) FROM huey.bucket b
            WHERE name >= _least_name AND name < _before AND b.expires + 0 > _now ORDER BY name DESC;
    ELSE
        OPEN _candidates FOR SELECT ctid, name, cardinality(fields) FROM huey.bucket b
            WHERE name >= _least_name AND name < _before AND b.expires + 0 > _now ORDER BY name;
    END IF;
    -- The keys of the rows with one name can interleave, so all those rows are taken or none.
    LOOP
        FETCH _candidates INTO _row, _name, _size;
        EXIT WHEN NOT FOUND OR _count >= _limit AND _name IS DISTINCT FROM _last_name;
        _rows := array_append(_rows, _row);
        _last_name := _name;
        IF NOT starts_with(_from, _name) AND NOT starts_with(_before, _name) THEN
            _count := _count + _size;
        END IF;
    END LOOP;
    CLOSE _candidates;
    RETURN QUERY SELECT name COLLATE "default" || unnest(fields), unnest(records), b.expires
                 FROM huey.bucket b WHERE ctid = ANY (_rows);
END $$;

-- Moves to `entry` the rows that hold any of these keys. A commit calls this before it locks or
-- writes keys, and so need not know about buckets.
CREATE OR REPLACE FUNCTION huey.leave_buckets(_instance text, _keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    _fitting constant text[] :=
        ARRAY(SELECT _instance || '/' || key FROM unnest(_keys) key WHERE huey.fits_bucket(key));
BEGIN
    IF _fitting = '{}' THEN
        RETURN;
    END IF;
    -- No index keeps a key from being in both tables. But a record goes into a bucket only in the commit
    -- that deletes its task's row, so locking that row waits until any such commit has ended.
    PERFORM FROM huey.message
    WHERE id = ANY (ARRAY(SELECT right(unnest(_fitting), 36))) AND instance = _instance
    ORDER BY id FOR UPDATE;

    WITH moved AS (
        DELETE FROM huey.bucket WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM huey.bucket WHERE name = b.name AND last_field = b.last_field FOR UPDATE)
            FROM (SELECT DISTINCT name, last_field FROM unnest(_fitting) key, huey.bucket_of(key)
                  ORDER BY name, last_field) b))
        RETURNING *
    )
    INSERT INTO huey.entry (expires, key, instance, value)
    SELECT expires, name || unnest(fields), instance, unnest(records) FROM moved
    ON CONFLICT (key) DO NOTHING;
END $$;

-- Stores rows of records, and raises HU002 if one of their keys exists. Each row has a name and a time
-- to live. Its sorted fields and its records are those from its `_firsts` to its `_lasts`.
CREATE OR REPLACE FUNCTION huey.add_buckets(
    _instance text, _now bigint, _names text[], _ttls bigint[], _firsts bigint[], _lasts bigint[],
    _fields text[], _records bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _has_conflict boolean;
BEGIN
    -- PL/pgSQL holds its arrays in a form that each slice would copy whole. Appending NULL makes plain
    -- copies once. The subqueries at the end do not see the rows that this statement adds.
    WITH added AS (
        INSERT INTO huey.bucket (expires, name, last_field, instance, fields, records)
        SELECT least(_now + ttl, 9007199254740991), _instance || '/' || name, fields[last], _instance,
               fields[first:last], records[first:last]
        FROM (SELECT array_cat(_fields, NULL), array_cat(_records, NULL) OFFSET 0) AS plain (fields, records),
             unnest(_names, _ttls, _firsts, _lasts) AS r (name, ttl, first, last)
        RETURNING name, last_field, fields
    )
    SELECT bool_or(
        (SELECT true FROM huey.entry
         WHERE key BETWEEN a.name || a.fields[1] AND a.name || a.last_field
           AND substr(key, length(a.name) + 1) = ANY (a.fields) LIMIT 1)
        OR (SELECT true FROM huey.bucket b
            WHERE b.name = a.name AND b.last_field >= a.fields[1]
              AND CASE WHEN b.fields[1] <= a.last_field THEN b.fields && a.fields END LIMIT 1))
    INTO _has_conflict FROM added a;
    IF _has_conflict THEN
        RAISE SQLSTATE 'HU002';
    END IF;
END $$;

-- Does for the records in buckets what `sweep_from` does for other keys.
CREATE OR REPLACE FUNCTION huey.sweep_buckets(
    _instance text, _limit bigint, _from bigint, OUT _swept bigint, OUT _last_expiry bigint
) LANGUAGE plpgsql AS $$
DECLARE
    _now constant bigint := huey.now();
    _expired CURSOR FOR
        SELECT ctid, cardinality(fields), expires FROM huey.bucket
        WHERE instance = _instance AND expires BETWEEN _from AND _now
        ORDER BY expires FOR UPDATE SKIP LOCKED;
    _row tid;  _size integer;  _expires bigint;
BEGIN
    _swept := 0;
    _last_expiry := _from;
    OPEN _expired;
    WHILE _swept < _limit LOOP
        FETCH _expired INTO _row, _size, _expires;
        EXIT WHEN NOT FOUND;
        IF _swept + _size <= _limit THEN
            DELETE FROM huey.bucket WHERE ctid = _row;
        ELSE
            _size := _limit - _swept;
            UPDATE huey.bucket SET fields = fields[_size + 1:], records = records[_size + 1:]
            WHERE ctid = _row;
        END IF;
        _swept := _swept + _size;
        _last_expiry := _expires;
    END LOOP;
    CLOSE _expired;
END $$;

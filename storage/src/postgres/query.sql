-- The reads, and the sweep.

CREATE FUNCTION huey.get(_instance text, _keys text[], OUT _now bigint, OUT _values bytea[])
LANGUAGE plpgsql AS $$
BEGIN
    _now := huey.now();
    _values := ARRAY(
        SELECT (SELECT value FROM huey.entry WHERE key = _instance || '/' || k AND expires > _now)
        FROM unnest(_keys) k);
END $$;

-- `_end` is the least text above every key with the prefix.
CREATE FUNCTION huey.scan(_instance text, _prefix text, _after text, _end text, _limit bigint)
RETURNS TABLE (_key text, _value bytea) LANGUAGE plpgsql AS $$
DECLARE
    _in  constant text := _instance || '/';
    _now constant bigint := huey.now();
BEGIN
    RETURN QUERY
        SELECT substr(key, length(_in) + 1) COLLATE "default", value FROM huey.entry
        WHERE key >= _in || _prefix AND key > _in || _after
          AND key < coalesce(_in || _end, _instance || '0') AND expires > _now
        ORDER BY key LIMIT _limit;
END $$;

CREATE FUNCTION huey.find(_instance text, _ids text[]) RETURNS SETOF huey.task
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
        SELECT t.* FROM unnest(_ids) i JOIN huey.task t ON t.id = i AND t.instance = _instance;
END $$;

CREATE FUNCTION huey.list(_instance text, _list text, _rank bigint, _arrival bigint, _limit bigint)
RETURNS SETOF huey.task LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
        SELECT * FROM huey.task
        WHERE list = _instance || '/' || _list AND (rank, arrival) > (_rank, _arrival)
        ORDER BY rank, arrival LIMIT _limit;
END $$;

CREATE FUNCTION huey.counts(_instance text, _state text, _due text, _later text)
RETURNS TABLE (_place text, _count bigint) LANGUAGE plpgsql AS $$
DECLARE
    _start constant text := _instance || '/' || _state;
    _now   constant bigint := huey.now();
BEGIN
    RETURN QUERY
        SELECT CASE WHEN _state <> 's' THEN substr(list, length(_start) + 1) COLLATE "default"
                    WHEN rank <= _now THEN _due ELSE _later END,
               count(*)
        FROM huey.task
        WHERE list >= _start AND list < _instance || '/' || chr(ascii(_state) + 1)
        GROUP BY 1;
END $$;

CREATE FUNCTION huey.holders(_instance text, _line text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    _now constant bigint := huey.now();
BEGIN
    RETURN ARRAY(SELECT substr(holder, length(_instance) + 2) FROM huey.permit
                 WHERE on_line = _instance || '/' || _line AND expires > _now ORDER BY 1);
END $$;

CREATE FUNCTION huey.sweep(_instance text, _limit bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _now constant bigint := huey.now();
    _keys bigint;  _permits bigint;
BEGIN
    DELETE FROM huey.entry WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM huey.entry
        WHERE instance = _instance AND expires <= _now AND expires < 9007199254740991
        LIMIT _limit FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _keys = ROW_COUNT;
    DELETE FROM huey.permit WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM huey.permit
        WHERE instance = _instance AND expires <= _now AND expires < 9007199254740991
        LIMIT _limit FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _permits = ROW_COUNT;
    DELETE FROM huey.answer WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM huey.answer WHERE expires <= _now LIMIT _limit FOR UPDATE SKIP LOCKED));
    RETURN _keys + _permits;
END $$;

-- These tables go from empty to millions of rows and back between two runs of ANALYZE, so each
-- entry point is held to one cached plan that walks an index.
DO $$
DECLARE
    _function regprocedure;
BEGIN
    FOR _function IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = 'huey'::regnamespace
          AND proname IN ('commit', 'claim', 'get', 'scan', 'find', 'list', 'counts', 'holders', 'sweep')
    LOOP
        EXECUTE format('ALTER FUNCTION %s
            SET plan_cache_mode = force_generic_plan SET jit = off
            SET enable_seqscan = off SET enable_bitmapscan = off
            SET enable_hashjoin = off SET enable_mergejoin = off', _function);
    END LOOP;
END $$;

-- The reads of tasks.

CREATE OR REPLACE FUNCTION huey.find(_instance text, _ids text[]) RETURNS SETOF huey.task
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
        SELECT * FROM huey.task WHERE id = ANY (_ids) AND instance = _instance;
END $$;

CREATE OR REPLACE FUNCTION huey.list(
    _instance text, _list text, _rank bigint, _arrival bigint, _limit bigint
) RETURNS SETOF huey.task LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
        SELECT * FROM huey.task
        WHERE list = _instance || '/' || _list AND (rank, arrival) > (_rank, _arrival)
        ORDER BY rank, arrival LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION huey.counts(_instance text, _state text, _due text, _later text)
RETURNS TABLE (_place text, _count bigint) LANGUAGE plpgsql AS $$
DECLARE
    _start constant text := _instance || '/' || _state;
    _now constant bigint := huey.now();
BEGIN
    RETURN QUERY
        SELECT CASE WHEN _state <> 's' THEN substr(list, length(_start) + 1) COLLATE "default"
                    WHEN rank <= _now THEN _due ELSE _later END,
               count(*)
        FROM huey.task
        WHERE list >= _start AND list < _instance || '/' || chr(ascii(_state) + 1)
        GROUP BY 1;
END $$;

-- Returns whether a list has a task.
CREATE OR REPLACE FUNCTION huey.has_tasks(_list text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM huey.task WHERE list = _list);
END $$;

-- Format 1 keeps no counts, so it has nothing to tidy.
CREATE OR REPLACE FUNCTION huey.tidy_counts(_instance text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
END $$;

-- The functions that `commit` is built from, and `push`, its fast path for one ready task.

-- Returns a task's due time. `_how` says where the task goes: into its queue now (0), at the time
-- `_time` (1), after the delay `_time` (2), or onto a line (3). `_old` is its due time so far.
CREATE OR REPLACE FUNCTION huey.due(_how bigint, _time bigint, _old bigint, _now bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE _how WHEN 1 THEN _time
                     WHEN 2 THEN least(_now + _time, 9007199254740991)
                     ELSE least(_old, _now) END
$$;

-- Returns the state's letter and the place of such a task, which are the end of its `list`.
CREATE OR REPLACE FUNCTION huey.place(
    _how bigint, _due bigint, _now bigint, _queue text, _line text
) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN _how = 3 THEN 'p' || _line WHEN _due > _now THEN 's' ELSE 'r' || _queue END
$$;

-- Returns the rows that a step of pushes inserts, leaving out those of refused transactions.
CREATE OR REPLACE FUNCTION huey.pushed(
    _instance text, _token bigint, _now bigint, _refused bigint[], _txns bigint[],
    _ids text[], _queues text[], _lines text[], _names text[], _groups text[],
    _hows bigint[], _times bigint[], _priorities bigint[], _bodies bytea[]
) RETURNS TABLE (
    id text, instance text, list text, rank bigint, due bigint, token bigint, strikes integer,
    priority bigint, name text, queue text, task_group text, body bytea
) LANGUAGE sql IMMUTABLE AS $$
    SELECT id, _instance, _instance || '/' || huey.place(how, due, _now, queue, line),
           CASE WHEN due > _now THEN due ELSE -priority END,
           due, _token, 0, priority, name, queue, task_group, body
    FROM unnest(_txns, _ids, _queues, _lines, _names, _groups, _hows, _times, _priorities, _bodies)
             AS r (txn, id, queue, line, name, task_group, how, time, priority, body),
         LATERAL (SELECT huey.due(how, time, _now, _now)) AS d (due)
    WHERE txn <> ALL (_refused)
$$;

-- Locks these lines and marks them, so that the next claim checks whether their parked tasks can
-- start. A line that has no row gets a placeholder without a capacity, which `commit` deletes
-- again.
CREATE OR REPLACE FUNCTION huey.stir(_instance text, _lines text[])
RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO huey.line (name, instance, wake)
    SELECT DISTINCT l COLLATE "C", _instance, 0 FROM unnest(_lines) l ORDER BY 1
    ON CONFLICT (name) DO UPDATE SET wake = least(line.wake, huey.now());
    RETURN _lines;
END $$;

-- Releases the permits held under these ids, and returns their lines.
CREATE OR REPLACE FUNCTION huey.release_all(_instance text, _ids text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    _lines text[];
BEGIN
    -- An instance often has no permits at all. '0' is the character after '/', so this range covers
    -- exactly the instance's holders.
    PERFORM FROM huey.permit WHERE holder > _instance || '/' AND holder < _instance || '0' LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    WITH ended AS (
        DELETE FROM huey.permit
        WHERE holder = ANY (ARRAY(SELECT _instance || '/' || id FROM unnest(_ids) id))
        RETURNING line
    )
    SELECT array_agg(DISTINCT line) INTO _lines FROM ended;
    RETURN _lines;
END $$;

-- Records this commit as its sender's last, and returns true. Returns false if it has been applied
-- before, and raises an error if the sender has sent a later one.
CREATE OR REPLACE FUNCTION huey.is_new(_sender bigint, _number bigint, _expires bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO huey.answer AS a (sender, number, expires) VALUES (_sender, _number, _expires)
    ON CONFLICT (sender) DO UPDATE
    SET number = _number, expires = _expires, txns = NULL, guards = NULL, findings = NULL
    WHERE a.number < _number;
    IF FOUND THEN
        RETURN true;
    END IF;
    IF (SELECT number FROM huey.answer WHERE sender = _sender) > _number THEN
        RAISE 'superseded' USING ERRCODE = 'HU001';
    END IF;
    RETURN false;
END $$;

-- The fast path for a commit that only pushes one ready task, as most single enqueues do. `_life`
-- is how long the answer is stored, in microseconds.
CREATE OR REPLACE FUNCTION huey.push(
    _instance text, _sender bigint, _number bigint, _token bigint, _life bigint,
    _id text, _name text, _queue text, _group text, _priority bigint, _body bytea
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now constant bigint := huey.now();
BEGIN
    IF huey.is_new(_sender, _number, _now + _life) THEN
        INSERT INTO huey.task (id, instance, list, rank, due, token, strikes, priority, name, queue,
                               task_group, body)
        VALUES (_id, _instance, _instance || '/r' || _queue, -_priority, _now, _token, 0, _priority,
                _name, _queue, _group, _body)
        ON CONFLICT (id, instance) DO NOTHING;
        PERFORM huey.announce(_instance, 'work', 'work');
    END IF;
END $$;

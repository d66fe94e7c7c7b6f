-- A commit is one call, so a client that freezes holds no lock. Rows are locked in the order
-- answer, tasks, keys, lines, counters, each sorted; the client retries the rare deadlock.

-- When a task is due that goes now (0), at a time (1), after a delay (2) or onto a line (3).
CREATE OR REPLACE FUNCTION huey.due(_how bigint, _time bigint, _old bigint, _now bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE _how WHEN 1 THEN _time
                     WHEN 2 THEN least(_now + _time, 9007199254740991)
                     ELSE least(_old, _now) END
$$;

-- The state's letter and the place of such a task.
CREATE OR REPLACE FUNCTION huey.place(
    _how bigint, _due bigint, _now bigint, _queue text, _line text
) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN _how = 3 THEN 'p' || _line WHEN _due > _now THEN 's' ELSE 'r' || _queue END
$$;

-- The rows that a step of pushes stores, apart from those of refused transactions.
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

-- Locks lines, whether or not they have a row, and has the next claim look at them.
CREATE OR REPLACE FUNCTION huey.stir(_instance text, _lines text[])
RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO huey.line (name, instance, wake)
    SELECT DISTINCT l COLLATE "C", _instance, 0 FROM unnest(_lines) l ORDER BY 1
    ON CONFLICT (name) DO UPDATE SET wake = least(line.wake, huey.now());
    RETURN _lines;
END $$;

-- Ends the permits held under these ids, and returns their lines.
CREATE OR REPLACE FUNCTION huey.release_all(_instance text, _ids text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    _lines text[];
BEGIN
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

-- Makes this commit its sender's last, unless it has been applied before.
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

-- The commit that most single enqueues are: it only pushes one task, which is ready now.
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

-- Each step takes its columns in turn from _texts, _numbers and _blobs. Its first column of
-- numbers is each row's transaction. `_shapes` has a row for each step: its rows, and its columns
-- of each type. Returns the guards that failed.
CREATE OR REPLACE FUNCTION huey.commit(
    _instance text, _sender bigint, _number bigint, _token bigint, _life bigint,
    _work boolean, _keys text,
    _kinds text[], _shapes bigint[], _texts text[], _numbers bigint[], _blobs bytea[],
    OUT _txns bigint[], OUT _guards bigint[], OUT _findings bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    _never constant bigint := 9007199254740991;
    _in    constant text := _instance || '/';
    _now   bigint := huey.now();
    _kind  text;
    -- How far each of the inputs has been read, and the rows of the current step.
    _s integer := 0;  _t integer := 0;  _n integer := 0;  _b integer := 0;  _rows integer;
    -- The current step's columns.
    _t1 text[];  _t2 text[];  _t3 text[];  _t4 text[];  _t5 text[];
    _txn bigint[];  _n1 bigint[];  _n2 bigint[];  _n3 bigint[];  _b1 bytea[];
    _ids text[];  _locked_keys text[];  _is_done boolean;
    -- The lines that are locked, and those yet to be whose permits have ended with their tasks.
    _lines text[];  _freed text[];  _past_locks boolean := false;
BEGIN
    IF NOT huey.is_new(_sender, _number, _now + _life) THEN
        SELECT txns, guards, findings INTO _txns, _guards, _findings
        FROM huey.answer WHERE sender = _sender;
        RETURN;
    END IF;
    _txns := '{}';

    FOREACH _kind IN ARRAY _kinds LOOP
        _rows := _shapes[_s + 1];
        _txn := _numbers[_n + 1 : _n + _rows];
        _n1 := _numbers[_n + _rows + 1 : _n + 2 * _rows];
        _n2 := _numbers[_n + 2 * _rows + 1 : _n + 3 * _rows];
        _t1 := _texts[_t + 1 : _t + _rows];
        IF _shapes[_s + 2] > 1 THEN
            _t2 := _texts[_t + _rows + 1 : _t + 2 * _rows];
        END IF;
        IF _shapes[_s + 4] > 0 THEN
            _b1 := _blobs[_b + 1 : _b + _rows];
        END IF;

        CASE _kind
        WHEN 'push' THEN
            _t3 := _texts[_t + 2 * _rows + 1 : _t + 3 * _rows];
            _t4 := _texts[_t + 3 * _rows + 1 : _t + 4 * _rows];
            _t5 := _texts[_t + 4 * _rows + 1 : _t + 5 * _rows];
            _n3 := _numbers[_n + 3 * _rows + 1 : _n + 4 * _rows];
            -- Many ids are nearly always new ones, and a plain insert costs far less.
            _is_done := false;
            IF _rows >= 32 THEN
                BEGIN
                    INSERT INTO huey.task (id, instance, list, rank, due, token, strikes, priority,
                                           name, queue, task_group, body)
                    SELECT * FROM huey.pushed(_instance, _token, _now, _txns, _txn,
                                              _t1, _t2, _t3, _t4, _t5, _n1, _n2, _n3, _b1);
                    _is_done := true;
                EXCEPTION WHEN unique_violation THEN
                END;
            END IF;
            IF NOT _is_done THEN
                INSERT INTO huey.task (id, instance, list, rank, due, token, strikes, priority,
                                       name, queue, task_group, body)
                SELECT * FROM huey.pushed(_instance, _token, _now, _txns, _txn,
                                          _t1, _t2, _t3, _t4, _t5, _n1, _n2, _n3, _b1)
                ON CONFLICT (id, instance) DO NOTHING;
            END IF;

        WHEN 'finish' THEN
            -- IS TRUE makes the comparison of tokens a look-up in a hash table, and not a join.
            WITH removed AS (
                DELETE FROM huey.task
                WHERE id = ANY (_t1) AND instance = _instance
                  AND ((id, token) IN (SELECT * FROM unnest(_t1, _n1))) IS TRUE
                RETURNING id
            )
            SELECT array_agg(id) INTO _ids FROM removed;
            IF cardinality(_ids) IS DISTINCT FROM _rows THEN
                SELECT _txns || array_agg(txn), _guards || array_agg(0::bigint),
                       _findings || array_agg(NULL::bytea)
                INTO _txns, _guards, _findings
                FROM unnest(_txn, _t1) AS r (txn, id)
                WHERE id NOT IN (SELECT unnest(_ids));
            END IF;
            _freed := _freed || huey.release_all(_instance, _ids);

        WHEN 'if_token' THEN
            SELECT _txns || array_agg(txn), _guards || array_agg(guard),
                   _findings || array_agg(NULL::bytea)
            INTO _txns, _guards, _findings
            FROM (SELECT * FROM unnest(_txn, _t1, _n1, _n2) AS r (txn, id, guard, token)
                  ORDER BY id COLLATE "C" OFFSET 0) r
            WHERE r.token IS DISTINCT FROM (
                SELECT token FROM huey.task WHERE id = r.id AND instance = _instance FOR UPDATE);

        WHEN 'remove' THEN
            WITH removed AS (
                DELETE FROM huey.task
                WHERE id = ANY (ARRAY(SELECT r.id FROM unnest(_txn, _t1) AS r (txn, id)
                                      WHERE txn <> ALL (_txns)))
                  AND instance = _instance
                RETURNING id
            )
            SELECT array_agg(id) INTO _ids FROM removed;
            _freed := _freed || huey.release_all(_instance, _ids);

        WHEN 'put' THEN
            -- As for pushes: many keys are nearly always new records.
            _is_done := false;
            IF _rows >= 32 THEN
                BEGIN
                    INSERT INTO huey.entry (key, instance, value, expires)
                    SELECT _in || key, _instance, value, least(_now + ttl, _never)
                    FROM unnest(_txn, _t1, _n1, _b1) AS r (txn, key, ttl, value)
                    WHERE txn <> ALL (_txns);
                    _is_done := true;
                EXCEPTION WHEN unique_violation THEN
                END;
            END IF;
            IF NOT _is_done THEN
                INSERT INTO huey.entry (key, instance, value, expires)
                SELECT _in || key, _instance, value, least(_now + ttl, _never)
                FROM unnest(_txn, _t1, _n1, _b1) AS r (txn, key, ttl, value)
                WHERE txn <> ALL (_txns)
                ORDER BY r.key COLLATE "C"
                ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires = excluded.expires;
            END IF;

        WHEN 'add' THEN
            INSERT INTO huey.entry AS e (key, instance, value, expires)
            SELECT _in || key, _instance, sum(amount)::text::bytea, least(_now + min(ttl), _never)
            FROM unnest(_txn, _t1, _n1, _n2) AS r (txn, key, ttl, amount)
            WHERE txn <> ALL (_txns)
            GROUP BY r.key
            ORDER BY r.key COLLATE "C"
            ON CONFLICT (key) DO UPDATE
            SET expires = excluded.expires,
                value = (encode(excluded.value, 'escape')::numeric + CASE
                    WHEN e.expires > _now AND encode(e.value, 'escape') ~ '^-?[0-9]{1,15}$'
                    THEN encode(e.value, 'escape')::numeric ELSE 0 END)::text::bytea;

        -- Here and in 'rewrite', the guard on the task's token has locked its row.
        WHEN 'requeue' THEN
            WITH moved AS (
                UPDATE huey.task t
                SET list = _in || huey.place(how, huey.due(how, time, t.due, _now), _now, r.queue, line),
                    rank = CASE WHEN huey.due(how, time, t.due, _now) > _now
                                THEN huey.due(how, time, t.due, _now) ELSE -t.priority::bigint END,
                    due = huey.due(how, time, t.due, _now),
                    queue = r.queue, token = _token, strikes = r.strikes
                FROM unnest(_txn, _t1, _t2, _texts[_t + 2 * _rows + 1 : _t + 3 * _rows],
                            _n1, _n2, _numbers[_n + 3 * _rows + 1 : _n + 4 * _rows])
                         AS r (txn, id, queue, line, how, time, strikes)
                WHERE txn <> ALL (_txns)
                  AND t.ctid = (SELECT ctid FROM huey.task WHERE id = r.id AND instance = _instance)
                RETURNING t.id, how
            )
            SELECT array_agg(id) INTO _ids FROM moved WHERE how <> 3;
            _freed := _freed || huey.release_all(_instance, _ids);

        WHEN 'rewrite' THEN
            UPDATE huey.task t SET body = r.body FROM unnest(_txn, _t1, _b1) AS r (txn, id, body)
            WHERE txn <> ALL (_txns)
              AND t.ctid = (SELECT ctid FROM huey.task WHERE id = r.id AND instance = _instance);

        WHEN 'lock_keys' THEN
            -- An absent key gets a row that has already expired, so that there is one to lock.
            _locked_keys := _t1;
            INSERT INTO huey.entry (key, instance, value, expires)
            SELECT _in || key, _instance, '', 0 FROM unnest(_t1) key
            ON CONFLICT (key) DO UPDATE SET expires = 0 WHERE false;
            _now := huey.now();

        WHEN 'if_key' THEN
            SELECT _txns || array_agg(txn), _guards || array_agg(guard),
                   _findings || array_agg(finding)
            INTO _txns, _guards, _findings
            FROM (SELECT txn, guard, CASE present WHEN 1 THEN value END AS expected,
                         (SELECT e.value FROM huey.entry e
                          WHERE e.key = _in || r.key AND e.expires > _now) AS finding
                  FROM unnest(_txn, _t1, _n1, _n2, _b1) AS r (txn, key, guard, present, value)
                  OFFSET 0) compared
            WHERE finding IS DISTINCT FROM expected;

        WHEN 'delete' THEN
            DELETE FROM huey.entry
            WHERE key = ANY (ARRAY(SELECT _in || r.key FROM unnest(_txn, _t1) AS r (txn, key)
                                   WHERE txn <> ALL (_txns)));

        WHEN 'lock_lines' THEN
            _freed := nullif(_freed || ARRAY(SELECT _in || l FROM unnest(_t1) l), '{}');
            _past_locks := true;

        WHEN 'if_room' THEN
            SELECT _txns || array_agg(txn), _guards || array_agg(guard),
                   _findings || array_agg(NULL::bytea)
            INTO _txns, _guards, _findings
            FROM unnest(_txn, _t1, _t2, _n1, _n2) AS r (txn, line, holder, guard, most)
            WHERE coalesce((SELECT expires FROM huey.permit
                            WHERE holder = _in || r.holder AND line = _in || r.line), 0) <= _now
              AND ((SELECT true FROM huey.task WHERE list = _in || 'p' || r.line LIMIT 1)
                   OR huey.free(_in || r.line, most, _now) = 0);

        WHEN 'release' THEN
            DELETE FROM huey.permit p USING unnest(_txn, _t1, _t2) AS r (txn, line, holder)
            WHERE txn <> ALL (_txns)
              AND p.ctid = (SELECT ctid FROM huey.permit
                            WHERE holder = _in || r.holder AND line = _in || r.line);

        WHEN 'take' THEN
            INSERT INTO huey.permit (line, holder, instance, expires)
            SELECT _in || line, _in || holder, _instance, least(_now + ttl, _never)
            FROM unnest(_txn, _t1, _t2, _n1) AS r (txn, line, holder, ttl)
            WHERE txn <> ALL (_txns)
            ON CONFLICT (holder, line) DO UPDATE SET expires = excluded.expires;

        WHEN 'resize' THEN
            UPDATE huey.line l SET capacity = r.capacity, wake = _now
            FROM (SELECT DISTINCT line, capacity FROM unnest(_txn, _t1, _n1) AS r (txn, line, capacity)
                  WHERE txn <> ALL (_txns)) r
            WHERE l.ctid = (SELECT ctid FROM huey.line WHERE name = _in || r.line);
        END CASE;

        IF _past_locks AND _freed IS NOT NULL THEN
            _lines := _lines || huey.stir(_instance, _freed);
            _freed := NULL;
            IF _kind = 'lock_lines' THEN
                _now := huey.now();
            END IF;
        END IF;
        _t := _t + _rows * _shapes[_s + 2];
        _n := _n + _rows * _shapes[_s + 3];
        _b := _b + _rows * _shapes[_s + 4];
        _s := _s + 4;
    END LOOP;

    IF _locked_keys IS NOT NULL THEN
        DELETE FROM huey.entry
        WHERE key = ANY (ARRAY(SELECT _in || k FROM unnest(_locked_keys) k)) AND expires + 0 = 0;
    END IF;
    IF _lines IS NOT NULL THEN
        DELETE FROM huey.line WHERE name = ANY (_lines) AND capacity IS NULL;
        _work := _work OR EXISTS (SELECT FROM huey.line WHERE name = ANY (_lines));
    END IF;
    IF _txns <> '{}' THEN
        UPDATE huey.answer SET txns = _txns, guards = _guards, findings = _findings
        WHERE sender = _sender;
    END IF;
    IF _work THEN
        PERFORM huey.announce(_instance, 'work', 'work');
    END IF;
    IF _keys <> '' THEN
        PERFORM huey.announce(_instance, 'keys', _keys);
    END IF;
END $$;

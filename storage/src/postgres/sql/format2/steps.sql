-- The steps of a commit that read or change tasks. Whoever changes a task first locks its row in
-- `message`, and then its run or its claim. Only a claim locks a run alone.

-- Returns the rows of `message` for these ids, or for some of them. Tasks that are claimed together
-- mostly have neighbouring ids, so one scan of their range finds them for less than a look-up each.
CREATE OR REPLACE FUNCTION huey.nearby_rows(_instance text, _ids text[]) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _least text;  _greatest text;  _rows tid[];
BEGIN
    SELECT min(id COLLATE "C"), max(id COLLATE "C") INTO _least, _greatest
    FROM (SELECT unnest(_ids)) AS r (id);
    -- EXECUTE makes the ids a constant, for which `= ANY` uses a hash table that costs less than
    -- that of a subquery. CASE keeps the planner from making an estimate for each id.
    EXECUTE 'SELECT array_agg(ctid)
             FROM (SELECT ctid, id, instance FROM huey.message WHERE id BETWEEN $3 AND $4
                   ORDER BY id LIMIT cardinality($2) * 3 / 2) nearby
             WHERE CASE WHEN instance = $1 THEN id = ANY ($2) END'
    INTO _rows USING _instance, _ids, _least, _greatest;
    RETURN _rows;
END $$;

-- Returns the id and the token of those tasks that are claimed under one of these tokens. It may
-- return other tasks of the same claims too. Comparing two arrays costs the product of their
-- lengths, so the parts of a claim are narrowed down only for a few ids.
CREATE OR REPLACE FUNCTION huey.claimed(_instance text, _ids text[], _tokens bigint[])
RETURNS TABLE (id text, token bigint) LANGUAGE sql STABLE AS $$
    SELECT unnest(ids), token FROM huey.claim
    WHERE token = ANY (_tokens) AND instance || '' = _instance
      AND (cardinality(_ids) > 8 OR ids && _ids)
$$;

-- Takes each of these tasks out of the claim with its token, and returns how many were there.
CREATE OR REPLACE FUNCTION huey.leave_claims(_instance text, _ids text[], _tokens bigint[])
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    _row tid;  _before integer;  _rest text[];
    _emptied tid[];  _count integer := 0;
BEGIN
    FOR _row, _before, _rest IN
        SELECT ctid, cardinality(ids),
               ARRAY(SELECT id FROM (SELECT unnest(ids), token) AS c (id, token)
                     WHERE ((id, c.token) IN (SELECT unnest(_ids), unnest(_tokens))) IS NOT TRUE)
        FROM huey.claim
        WHERE token = ANY (_tokens) AND instance || '' = _instance
          AND (cardinality(_ids) > 8 OR ids && _ids)
        ORDER BY token, part FOR UPDATE
    LOOP
        _count := _count + _before - cardinality(_rest);
        IF _rest = '{}' THEN
            _emptied := array_append(_emptied, _row);
        ELSIF cardinality(_rest) < _before THEN
            UPDATE huey.claim SET ids = _rest, arrivals = NULL WHERE ctid = _row;
        END IF;
    END LOOP;
    IF _emptied IS NOT NULL THEN
        DELETE FROM huey.claim WHERE ctid = ANY (_emptied);
    END IF;
    RETURN _count;
END $$;

-- Takes tasks out of their claims or runs. A claimed one has one of `_tokens`.
CREATE OR REPLACE FUNCTION huey.detach(
    _instance text, _ids text[], _arrivals bigint[], _tokens bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _claimed_ids text[];  _claim_tokens bigint[];
BEGIN
    SELECT array_agg(id), array_agg(token) INTO _claimed_ids, _claim_tokens
    FROM huey.claimed(_instance, _ids, _tokens) WHERE (id IN (SELECT unnest(_ids))) IS TRUE;
    IF _claimed_ids IS NOT NULL THEN
        PERFORM huey.leave_claims(_instance, _claimed_ids, _claim_tokens);
    END IF;
    IF cardinality(_ids) > coalesce(cardinality(_claimed_ids), 0) THEN
        PERFORM huey.leave_runs(ARRAY(SELECT arrival FROM unnest(_ids, _arrivals) AS r (id, arrival)
                                      WHERE id NOT IN (SELECT unnest(_claimed_ids))));
    END IF;
END $$;

-- Locks these tasks, and returns for each whether it has its token.
CREATE OR REPLACE FUNCTION huey.check_tokens(_instance text, _ids text[], _tokens bigint[])
RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    -- The tasks whose own token matches. That token counts only while the task is in a run.
    _own_ids text[];  _own_tokens bigint[];  _arrivals bigint[];
BEGIN
    -- IS TRUE makes the planner compare through a hash table, not a join.
    SELECT array_agg(id), array_agg(token), array_agg(arrival) INTO _own_ids, _own_tokens, _arrivals
    FROM (SELECT id, token, arrival FROM huey.message
          WHERE id = ANY (_ids) AND instance = _instance ORDER BY id OFFSET 0 FOR UPDATE) locked
    WHERE ((id, token) IN (SELECT unnest(_ids), unnest(_tokens))) IS TRUE;
    IF _arrivals IS NOT NULL THEN
        PERFORM huey.lock_runs(_arrivals);
    END IF;
    RETURN ARRAY(
        SELECT (id, token) IN (
            SELECT * FROM huey.claimed(_instance, _ids, _tokens)
            UNION ALL
            SELECT own.id, own.token
            FROM unnest(_own_ids, _own_tokens, _arrivals) AS own (id, token, arrival),
                 huey.run_of(arrival))
        FROM unnest(_ids, _tokens) AS r (id, token));
END $$;

-- Removes these tasks, and returns the ids of those that were stored.
CREATE OR REPLACE FUNCTION huey.remove_tasks(_instance text, _ids text[], _guarded_tokens bigint[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    _removed text[];  _arrivals bigint[];
BEGIN
    WITH removed AS (
        DELETE FROM huey.message WHERE id = ANY (_ids) AND instance = _instance RETURNING id, arrival
    )
    SELECT array_agg(id), array_agg(arrival) INTO _removed, _arrivals FROM removed;
    PERFORM huey.detach(_instance, _removed, _arrivals, _guarded_tokens);
    RETURN _removed;
END $$;

-- Deletes the rows of `message` with these ids, and raises HU002 unless they all exist.
CREATE OR REPLACE FUNCTION huey.delete_all(_instance text, _ids text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _rows tid[];  _deleted integer;
BEGIN
    IF cardinality(_ids) >= 32 THEN
        _rows := huey.nearby_rows(_instance, _ids);
    END IF;
    IF cardinality(_rows) = cardinality(_ids) THEN
        DELETE FROM huey.message WHERE ctid = ANY (_rows);
    ELSE
        DELETE FROM huey.message WHERE id = ANY (_ids) AND instance = _instance;
    END IF;
    GET DIAGNOSTICS _deleted = ROW_COUNT;
    IF _deleted < cardinality(_ids) THEN
        RAISE SQLSTATE 'HU002';
    END IF;
END $$;

-- Removes those of these tasks that have their token, and returns their ids.
CREATE OR REPLACE FUNCTION huey.finish_tasks(_instance text, _ids text[], _tokens bigint[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    _is_current boolean[];
BEGIN
    -- Usually a consumer finishes tasks that it has claimed, so that is tried first.
    BEGIN
        PERFORM huey.delete_all(_instance, _ids);
        IF huey.leave_claims(_instance, _ids, _tokens) < cardinality(_ids) THEN
            RAISE SQLSTATE 'HU002';
        END IF;
        RETURN _ids;
    EXCEPTION WHEN SQLSTATE 'HU002' THEN
    END;
    _is_current := huey.check_tokens(_instance, _ids, _tokens);
    RETURN huey.remove_tasks(
        _instance, ARRAY(SELECT id FROM unnest(_ids, _is_current) AS r (id, is_current) WHERE is_current),
        _tokens);
END $$;

-- Moves tasks to new places, leaving out those of refused transactions. Returns the ids of those that
-- have not been parked. The guard on a task's token has already locked its row, so the row's ctid
-- cannot change.
CREATE OR REPLACE FUNCTION huey.requeue_tasks(
    _instance text, _token bigint, _now bigint, _refused bigint[], _row_txns bigint[],
    _ids text[], _queues text[], _lines text[], _hows bigint[], _times bigint[], _strikes bigint[],
    _guarded_tokens bigint[]
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    _tasks huey.placed[];  _moved_ids text[];  _arrivals bigint[];  _unparked text[];
BEGIN
    WITH moved AS (
        UPDATE huey.message m
        SET due = huey.due(how, time, m.due, _now), queue = r.queue, token = _token, strikes = r.strikes
        FROM unnest(_row_txns, _ids, _queues, _lines, _hows, _times, _strikes)
                 AS r (txn, id, queue, line, how, time, strikes)
        WHERE txn <> ALL (_refused)
          AND m.ctid = (SELECT ctid FROM huey.message WHERE id = r.id AND instance = _instance)
        RETURNING m.id, arrival, due, m.queue, priority, octet_length(body) AS size, how, line
    )
    SELECT array_agg((_instance || '/' || huey.place(how, due, _now, queue, line), due, arrival, queue,
                      priority, id, size)::huey.placed),
           array_agg(id), array_agg(arrival), array_agg(id) FILTER (WHERE how <> 3)
    INTO _tasks, _moved_ids, _arrivals, _unparked FROM moved;
    PERFORM huey.detach(_instance, _moved_ids, _arrivals, _guarded_tokens);
    PERFORM huey.add_runs(_tasks);
    PERFORM huey.merge_now_and_then(_instance, _queues, _lines);
    RETURN _unparked;
END $$;

-- Replaces the bodies of tasks, leaving out those of refused transactions.
CREATE OR REPLACE FUNCTION huey.rewrite_tasks(
    _instance text, _refused bigint[], _row_txns bigint[], _ids text[], _bodies bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _id text;  _body bytea;  _arrival bigint;
BEGIN
    FOR _id, _body IN
        SELECT id, body FROM unnest(_row_txns, _ids, _bodies) AS r (txn, id, body)
        WHERE txn <> ALL (_refused)
    LOOP
        UPDATE huey.message SET body = _body WHERE id = _id AND instance = _instance
        RETURNING arrival INTO _arrival;
        UPDATE huey.run SET sizes[_arrival - first + 1] = octet_length(_body)
        WHERE last = (SELECT last FROM huey.run_of(_arrival));
    END LOOP;
END $$;

-- Returns whether fewer than `_limit` permits are live on a line. The caller has locked the line.
CREATE OR REPLACE FUNCTION huey.has_room(_line text, _limit bigint, _now bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _live bigint;
BEGIN
    IF _limit > 100 AND (SELECT bound FROM huey.permit_bound WHERE line = _line) < _limit THEN
        RETURN true;
    END IF;
    _live := _limit - huey.free(_line, _limit, _now);
    -- The count stops at the limit, so it is a bound only if it is below that.
    IF _live > 100 AND _live < _limit THEN
        INSERT INTO huey.permit_bound VALUES (_live, _line)
        ON CONFLICT (line) DO UPDATE SET bound = _live;
    END IF;
    RETURN _live < _limit;
END $$;

-- Must be called with the line of each permit that is taken.
CREATE OR REPLACE FUNCTION huey.note_permits(_lines text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE huey.permit_bound SET bound = bound + cardinality(array_positions(_lines, line))
    WHERE line = ANY (_lines);
END $$;

-- The claim of a consumer that keeps up with its queues. Such a claim costs about the same for each
-- statement that it runs, so this one has as few as it can.
--
-- It takes all the tasks of `_queues`, and returns them and a summary as `claim` does. It takes none and
-- returns no row if they are more than `_max`, if a body has `_max_bytes / _max` bytes or more, if a scheduled
-- task or a line is due, or if the lease has expired.
CREATE OR REPLACE FUNCTION huey.claim_few(
    _instance text, _lease text, _token bigint, _queues text[], _max bigint, _max_bytes bigint, _key text
) RETURNS TABLE (
    _id text, _name text, _queue text, _group text, _priority integer, _body bytea,
    _arrival bigint, _due bigint, _strikes bigint,
    _turn integer, _time bigint, _next_due bigint, _waiting text[]
) LANGUAGE plpgsql AS $$
DECLARE
    _entries_read constant bigint := pg_stat_get_xact_tuples_returned('huey.run_list'::regclass);
    _now constant bigint := huey.now();
    _runs tid[];
BEGIN
    -- As in `claim`, the commit does not wait for the disk.
    SELECT runs, next_due INTO _runs, _next_due
    FROM (SELECT nullif(least(due, wake), 9007199254740991) AS next_due,
                 set_config('synchronous_commit', 'off', true)
          FROM huey.next_times(_instance) OFFSET 0) times,
         (SELECT array_agg(ctid) AS runs, sum(cardinality(ids)) AS tasks,
                 bool_and(_max_bytes / _max > ALL (sizes)) AS are_small
          FROM (SELECT front.* FROM (SELECT unnest(_queues)) AS q (name),
                       LATERAL (SELECT ctid, ids, sizes FROM huey.run WHERE list = _instance || '/r' || q.name
                                OFFSET 0) front
                LIMIT _max + 1) first_runs) found
    WHERE (next_due > _now AND tasks <= _max AND are_small) IS NOT FALSE
      AND (SELECT expires FROM huey.entry WHERE key = _instance || '/' || _lease) > _now;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    IF _runs IS NOT NULL THEN
        RETURN QUERY
            WITH removed AS (
                DELETE FROM huey.run WHERE ctid = ANY (ARRAY(
                    SELECT ctid FROM huey.run WHERE ctid = ANY (_runs) FOR UPDATE SKIP LOCKED))
                RETURNING list, ids
            ), counted AS (
                INSERT INTO huey.tally SELECT -sum(cardinality(ids)), list FROM removed GROUP BY list
            ), claimed AS (
                INSERT INTO huey.claim (token, part, instance, lease, ids)
                SELECT _token, nextval('huey.arrival'), _instance, _lease, array_agg(id)
                FROM (SELECT unnest(ids) FROM removed) AS r (id) HAVING count(*) > 0
                RETURNING ids
            )
            SELECT id COLLATE "default", name, queue, task_group, priority, body, arrival, due, strikes,
                   array_position(_queues, queue), NULL::bigint, NULL::bigint, NULL::text[]
            FROM huey.message WHERE id = ANY ((SELECT ids FROM claimed)::text[]) AND instance = _instance;
    END IF;

    _time := _now;
    _body := (SELECT value FROM huey.entry WHERE key = _instance || '/' || _key AND expires > _now);
    _waiting := huey.nonempty_queues(_instance);
    _arrival := pg_stat_get_xact_tuples_returned('huey.run_list'::regclass) - _entries_read
                - cardinality(_waiting);
    RETURN NEXT;
END $$;

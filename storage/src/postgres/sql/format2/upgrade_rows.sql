-- The second part of the upgrade from format 1. It moves each task's state into a run or a claim,
-- checks the result, and only then drops the columns that held the state.
DO $rows$
DECLARE
    _total constant bigint := (SELECT count(*) FROM huey.message);
    _done bigint := 0;
    _tasks huey.placed[];
    _grant record;
BEGIN
    PERFORM setval('huey.arrival', (max(arrival) / 32 + 1) * 32) FROM huey.message HAVING count(*) > 0;

    FOR _tasks IN
        SELECT array_agg((list, rank, arrival, queue, priority, id, octet_length(body))::huey.placed)
        FROM huey.message WHERE substr(list, length(instance) + 2, 1) <> 'c'
        GROUP BY arrival / 16384
    LOOP
        PERFORM huey.add_runs(_tasks);
        _done := _done + cardinality(_tasks);
        RAISE NOTICE 'tasks: % of %', _done, _total;
    END LOOP;

    INSERT INTO huey.claim (token, part, instance, lease, ids)
    SELECT token, nextval('huey.arrival'), instance, substr(list, length(instance) + 3), array_agg(id)
    FROM (SELECT token, instance, list, id, row_number() OVER (PARTITION BY token) AS n
          FROM huey.message WHERE substr(list, length(instance) + 2, 1) = 'c') claimed
    GROUP BY token, instance, list, n / 32;

    -- Equal counts and checksums show that every task is in its place exactly once.
    IF (SELECT (count(*), sum(hashtextextended(id || list, CASE WHEN starts_with(list, instance || '/c')
                                                                THEN token ELSE rank # arrival END)))
        FROM huey.message)
       IS DISTINCT FROM
       (SELECT (count(*), sum(hashtextextended(id COLLATE "C" || list, number)))
        FROM (SELECT unnest(ids), list, rank # generate_series(first, last) FROM huey.run
              UNION ALL
              SELECT unnest(ids), instance || '/c' || lease, token FROM huey.claim) AS r (id, list, number))
    THEN
        RAISE 'the tasks in format 2 differ from those in format 1, so nothing has been changed';
    END IF;
    ALTER TABLE huey.message DROP list, DROP rank;

    -- Each role gets the same rights on the new tables as it has on the old one.
    FOR _grant IN
        SELECT privilege_type AS privilege,
               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(relacl) WHERE oid = 'huey.message'::regclass
    LOOP
        EXECUTE format('GRANT %s ON huey.run, huey.claim, huey.tally, huey.permit_bound, huey.bucket TO %s',
                       _grant.privilege, _grant.role);
    END LOOP;
    UPDATE huey.format SET version = 2;
END $rows$;

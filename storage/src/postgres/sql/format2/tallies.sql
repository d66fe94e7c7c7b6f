-- Merging the rows of `tally`, so that each list has only a few.

CREATE OR REPLACE FUNCTION huey.merge_tallies(_lists text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    -- A producer's role may lack these rights, and the next sweep then merges the rows.
    IF NOT (has_table_privilege('huey.tally', 'UPDATE') AND has_table_privilege('huey.tally', 'DELETE')) THEN
        RETURN;
    END IF;
    WITH merged AS (
        DELETE FROM huey.tally WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM huey.tally WHERE list = ANY (_lists) FOR UPDATE SKIP LOCKED))
        RETURNING amount, list
    )
    INSERT INTO huey.tally SELECT sum(amount), list FROM merged GROUP BY list HAVING sum(amount) <> 0;
END $$;

-- A commit that puts tasks into these queues or onto these lines calls this, because there may be no
-- consumer to merge their rows.
CREATE OR REPLACE FUNCTION huey.merge_now_and_then(_instance text, _queues text[], _lines text[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF random() < 0.01 THEN
        PERFORM huey.merge_tallies(ARRAY(
            SELECT _instance || '/r' || unnest(_queues)
            UNION SELECT _instance || '/p' || unnest(_lines)
            UNION SELECT _instance || '/s'));
    END IF;
END $$;

-- Keeps `tally` and `permit_bound` small. There can be a line for each step of a workflow, so only
-- the lines that tasks have left are looked at.
CREATE OR REPLACE FUNCTION huey.tidy_counts(_instance text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM huey.merge_tallies(
        ARRAY(SELECT list FROM huey.tally WHERE list >= _instance || '/r' AND list < _instance || '/t'
              GROUP BY list HAVING count(*) > 1)
        || ARRAY(SELECT list FROM huey.tally
                 WHERE amount < 0 AND list || '' >= _instance || '/p' AND list || '' < _instance || '/q'
                 LIMIT 50000));
    IF random() < 0.1 THEN
        DELETE FROM huey.permit_bound WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM huey.permit_bound
            WHERE line > _instance || '/' AND line < _instance || '0' FOR UPDATE SKIP LOCKED));
    END IF;
END $$;

-- The functions that `commit` is built from in every format.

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

-- Adds amounts to counters, leaving out those of refused transactions.
CREATE OR REPLACE FUNCTION huey.add_to_counters(
    _instance text, _now bigint, _refused bigint[], _row_txns bigint[], _keys text[], _ttls bigint[],
    _amounts bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO huey.entry AS e (key, instance, value, expires)
    SELECT _instance || '/' || key, _instance, sum(amount)::text::bytea,
           least(_now + min(ttl), 9007199254740991)
    FROM (SELECT unnest(_row_txns), unnest(_keys), unnest(_ttls), unnest(_amounts))
             AS r (txn, key, ttl, amount)
    WHERE txn <> ALL (_refused) GROUP BY r.key ORDER BY r.key COLLATE "C"
    ON CONFLICT (key) DO UPDATE SET
        expires = excluded.expires,
        value = (encode(excluded.value, 'escape')::numeric
                 + CASE WHEN e.expires > _now AND encode(e.value, 'escape') ~ '^-?[0-9]{1,15}$'
                        THEN encode(e.value, 'escape')::numeric ELSE 0 END)::text::bytea;
END $$;

-- The commit. It is one call, so a client that freezes cannot hold a lock. To avoid deadlocks, rows
-- are locked in the order answer, tasks, keys, lines, counters, and sorted within each. The client
-- retries after the rare deadlock that remains.
--
-- The client plans the commit as steps (steps.rs), each of one kind and stored as columns. The
-- columns of all steps are joined end to end in `_texts`, `_numbers` and `_blobs`. `_shapes` has
-- four numbers for each step: its rows, and its columns of texts, of numbers and of blobs. The
-- first column of numbers is the index of each row's transaction; the two locking steps have none.
--
-- The steps that read or change tasks are functions in the folder of each format.
--
-- For each guard that failed, the result has its transaction, its index and the value it found.
CREATE OR REPLACE FUNCTION huey.commit(
    _instance text, _sender bigint, _number bigint, _token bigint, _life bigint,
    _work boolean, _keys text,
    _kinds text[], _shapes bigint[], _texts text[], _numbers bigint[], _blobs bytea[],
    OUT _txns bigint[], OUT _guards bigint[], OUT _findings bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    -- Several calls of unnest in a select list read their arrays side by side. That costs less than
    -- unnest in FROM, which first copies each array.
    --
    -- The parameters keep their released names, which CREATE OR REPLACE cannot change.
    _answer_ttl    ALIAS FOR _life;
    _has_work      ALIAS FOR _work;
    _changed_keys  ALIAS FOR _keys;
    _refused       ALIAS FOR _txns;
    _failed_guards ALIAS FOR _guards;
    _found_values  ALIAS FOR _findings;

    _never constant bigint := 9007199254740991;
    -- The start of every list, key, line and holder of this instance.
    _namespace constant text := _instance || '/';
    _now bigint := huey.now();
    -- How many items of each input array the earlier steps have used.
    _shape_at integer := 0;  _text_at integer := 0;  _number_at integer := 0;  _blob_at integer := 0;
    -- The current step, and the columns that steps can have.
    _kind text;  _rows integer;  _row_txns bigint[];
    _ids text[];  _queues text[];  _names text[];  _groups text[];  _bodies bytea[];
    _hows bigint[];  _times bigint[];  _priorities bigint[];  _tokens bigint[];  _strikes bigint[];
    _entry_keys text[];  _values bytea[];  _presences bigint[];  _ttls bigint[];  _amounts bigint[];
    _lines text[];  _holders text[];  _limits bigint[];  _capacities bigint[];
    _guard_indexes bigint[];
    -- The tasks whose permits the current step must release.
    _released_ids text[];
    -- The tokens that guards have named. A claimed task can be found only by its token.
    _guarded_tokens bigint[];
    _is_inserted boolean;
    _locked_keys text[];  _locked_lines text[];
    -- To keep the order of locks, lines wait in `_lines_to_lock` until the step 'lock_lines'.
    _lines_to_lock text[];  _may_lock_lines boolean := false;
BEGIN
    -- A commit that is sent again gets its first answer.
    IF NOT huey.is_new(_sender, _number, _now + _answer_ttl) THEN
        SELECT txns, guards, findings INTO _refused, _failed_guards, _found_values
        FROM huey.answer WHERE sender = _sender;
        RETURN;
    END IF;
    _refused := '{}';

    FOREACH _kind IN ARRAY _kinds LOOP
        _rows := _shapes[_shape_at + 1];
        _row_txns := _numbers[_number_at + 1 : _number_at + _rows];

        CASE _kind
        WHEN 'push' THEN
            _ids := _texts[_text_at + 1 : _text_at + _rows];
            _queues := _texts[_text_at + _rows + 1 : _text_at + 2 * _rows];
            _lines := _texts[_text_at + 2 * _rows + 1 : _text_at + 3 * _rows];
            _names := _texts[_text_at + 3 * _rows + 1 : _text_at + 4 * _rows];
            _groups := _texts[_text_at + 4 * _rows + 1 : _text_at + 5 * _rows];
            _hows := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            _times := _numbers[_number_at + 2 * _rows + 1 : _number_at + 3 * _rows];
            _priorities := _numbers[_number_at + 3 * _rows + 1 : _number_at + 4 * _rows];
            _bodies := _blobs[_blob_at + 1 : _blob_at + _rows];
            PERFORM huey.push_tasks(_instance, _token, _now, _refused, _row_txns, _ids, _queues,
                                    _lines, _names, _groups, _hows, _times, _priorities, _bodies);

        WHEN 'finish' THEN
            _ids := _texts[_text_at + 1 : _text_at + _rows];
            _tokens := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            _released_ids := huey.finish_tasks(_instance, _ids, _tokens);
            IF cardinality(_released_ids) IS DISTINCT FROM _rows THEN
                SELECT _refused || array_agg(txn), _failed_guards || array_agg(0::bigint),
                       _found_values || array_agg(NULL::bytea)
                INTO _refused, _failed_guards, _found_values
                FROM unnest(_row_txns, _ids) AS r (txn, id)
                WHERE id NOT IN (SELECT unnest(_released_ids));
            END IF;
            _lines_to_lock := _lines_to_lock || huey.release_all(_instance, _released_ids);

        WHEN 'if_token' THEN
            _ids := _texts[_text_at + 1 : _text_at + _rows];
            _guard_indexes := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            _tokens := _numbers[_number_at + 2 * _rows + 1 : _number_at + 3 * _rows];
            SELECT _refused || array_agg(txn), _failed_guards || array_agg(guard),
                   _found_values || array_agg(NULL::bytea)
            INTO _refused, _failed_guards, _found_values
            FROM unnest(_row_txns, _guard_indexes, huey.check_tokens(_instance, _ids, _tokens))
                     AS r (txn, guard, is_current)
            WHERE NOT is_current;
            _guarded_tokens := _guarded_tokens || _tokens;

        WHEN 'remove' THEN
            _ids := _texts[_text_at + 1 : _text_at + _rows];
            _ids := ARRAY(SELECT id FROM unnest(_row_txns, _ids) AS r (txn, id)
                          WHERE txn <> ALL (_refused));
            _released_ids := huey.remove_tasks(_instance, _ids, _guarded_tokens);
            _lines_to_lock := _lines_to_lock || huey.release_all(_instance, _released_ids);

        WHEN 'put' THEN
            _entry_keys := _texts[_text_at + 1 : _text_at + _rows];
            _ttls := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            _values := _blobs[_blob_at + 1 : _blob_at + _rows];
            PERFORM huey.leave_buckets(_instance, _entry_keys);
            -- The keys of a large batch are nearly always new records, so a plain insert is tried
            -- first. It costs far less than one with ON CONFLICT.
            _is_inserted := false;
            IF _rows >= 32 THEN
                BEGIN
                    INSERT INTO huey.entry (key, instance, value, expires)
                    SELECT _namespace || key, _instance, value, least(_now + ttl, _never)
                    FROM (SELECT unnest(_row_txns), unnest(_entry_keys), unnest(_ttls), unnest(_values))
                             AS r (txn, key, ttl, value)
                    WHERE txn <> ALL (_refused);
                    _is_inserted := true;
                EXCEPTION WHEN unique_violation THEN
                END;
            END IF;
            IF NOT _is_inserted THEN
                INSERT INTO huey.entry (key, instance, value, expires)
                SELECT _namespace || key, _instance, value, least(_now + ttl, _never)
                FROM unnest(_row_txns, _entry_keys, _ttls, _values) AS r (txn, key, ttl, value)
                WHERE txn <> ALL (_refused)
                ORDER BY r.key COLLATE "C"
                ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires = excluded.expires;
            END IF;

        WHEN 'add' THEN
            _entry_keys := _texts[_text_at + 1 : _text_at + _rows];
            _ttls := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            _amounts := _numbers[_number_at + 2 * _rows + 1 : _number_at + 3 * _rows];
            PERFORM huey.leave_buckets(_instance, _entry_keys);
            PERFORM huey.add_to_counters(_instance, _now, _refused, _row_txns, _entry_keys, _ttls,
                                         _amounts);

        WHEN 'requeue' THEN
            _ids := _texts[_text_at + 1 : _text_at + _rows];
            _queues := _texts[_text_at + _rows + 1 : _text_at + 2 * _rows];
            _lines := _texts[_text_at + 2 * _rows + 1 : _text_at + 3 * _rows];
            _hows := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            _times := _numbers[_number_at + 2 * _rows + 1 : _number_at + 3 * _rows];
            _strikes := _numbers[_number_at + 3 * _rows + 1 : _number_at + 4 * _rows];
            _released_ids := huey.requeue_tasks(_instance, _token, _now, _refused, _row_txns, _ids,
                                                _queues, _lines, _hows, _times, _strikes,
                                                _guarded_tokens);
            _lines_to_lock := _lines_to_lock || huey.release_all(_instance, _released_ids);

        WHEN 'rewrite' THEN
            _ids := _texts[_text_at + 1 : _text_at + _rows];
            _bodies := _blobs[_blob_at + 1 : _blob_at + _rows];
            PERFORM huey.rewrite_tasks(_instance, _refused, _row_txns, _ids, _bodies);

        WHEN 'lock_keys' THEN
            _locked_keys := _texts[_text_at + 1 : _text_at + _rows];
            PERFORM huey.leave_buckets(_instance, _locked_keys);
            -- An absent key gets a placeholder row that has already expired, so that there is a row
            -- to lock. `WHERE false` locks an existing row without changing it.
            INSERT INTO huey.entry (key, instance, value, expires)
            SELECT _namespace || key, _instance, '', 0 FROM unnest(_locked_keys) key
            ON CONFLICT (key) DO UPDATE SET expires = 0 WHERE false;
            _now := huey.now();

        WHEN 'if_key' THEN
            _entry_keys := _texts[_text_at + 1 : _text_at + _rows];
            _guard_indexes := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            _presences := _numbers[_number_at + 2 * _rows + 1 : _number_at + 3 * _rows];
            _values := _blobs[_blob_at + 1 : _blob_at + _rows];
            SELECT _refused || array_agg(txn), _failed_guards || array_agg(guard),
                   _found_values || array_agg(finding)
            INTO _refused, _failed_guards, _found_values
            FROM (SELECT txn, guard, CASE present WHEN 1 THEN value END AS expected,
                         (SELECT e.value FROM huey.entry e
                          WHERE e.key = _namespace || r.key AND e.expires > _now) AS finding
                  FROM unnest(_row_txns, _entry_keys, _guard_indexes, _presences, _values)
                           AS r (txn, key, guard, present, value)
                  OFFSET 0) compared
            WHERE finding IS DISTINCT FROM expected;

        WHEN 'delete' THEN
            _entry_keys := _texts[_text_at + 1 : _text_at + _rows];
            DELETE FROM huey.entry
            WHERE key = ANY (ARRAY(SELECT _namespace || r.key
                                   FROM unnest(_row_txns, _entry_keys) AS r (txn, key)
                                   WHERE txn <> ALL (_refused)));

        WHEN 'lock_lines' THEN
            _lines := _texts[_text_at + 1 : _text_at + _rows];
            _lines_to_lock := nullif(
                _lines_to_lock || ARRAY(SELECT _namespace || l FROM unnest(_lines) l), '{}');
            _may_lock_lines := true;

        WHEN 'if_room' THEN
            _lines := _texts[_text_at + 1 : _text_at + _rows];
            _holders := _texts[_text_at + _rows + 1 : _text_at + 2 * _rows];
            _guard_indexes := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            _limits := _numbers[_number_at + 2 * _rows + 1 : _number_at + 3 * _rows];
            SELECT _refused || array_agg(txn), _failed_guards || array_agg(guard),
                   _found_values || array_agg(NULL::bytea)
            INTO _refused, _failed_guards, _found_values
            FROM unnest(_row_txns, _lines, _holders, _guard_indexes, _limits)
                     AS r (txn, line, holder, guard, max_permits)
            WHERE coalesce((SELECT expires FROM huey.permit
                            WHERE holder = _namespace || r.holder
                              AND line = _namespace || r.line), 0) <= _now
              AND (huey.has_tasks(_namespace || 'p' || r.line)
                   OR NOT huey.has_room(_namespace || r.line, max_permits, _now));

        WHEN 'release' THEN
            _lines := _texts[_text_at + 1 : _text_at + _rows];
            _holders := _texts[_text_at + _rows + 1 : _text_at + 2 * _rows];
            DELETE FROM huey.permit p
            USING unnest(_row_txns, _lines, _holders) AS r (txn, line, holder)
            WHERE txn <> ALL (_refused)
              AND p.ctid = (SELECT ctid FROM huey.permit
                            WHERE holder = _namespace || r.holder AND line = _namespace || r.line);

        WHEN 'take' THEN
            _lines := _texts[_text_at + 1 : _text_at + _rows];
            _holders := _texts[_text_at + _rows + 1 : _text_at + 2 * _rows];
            _ttls := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            INSERT INTO huey.permit (line, holder, instance, expires)
            SELECT _namespace || line, _namespace || holder, _instance, least(_now + ttl, _never)
            FROM unnest(_row_txns, _lines, _holders, _ttls) AS r (txn, line, holder, ttl)
            WHERE txn <> ALL (_refused)
            ON CONFLICT (holder, line) DO UPDATE SET expires = excluded.expires;
            PERFORM huey.note_permits(ARRAY(SELECT _namespace || unnest(_lines)));

        WHEN 'resize' THEN
            _lines := _texts[_text_at + 1 : _text_at + _rows];
            _capacities := _numbers[_number_at + _rows + 1 : _number_at + 2 * _rows];
            UPDATE huey.line l SET capacity = r.capacity, wake = _now
            FROM (SELECT DISTINCT line, capacity
                  FROM unnest(_row_txns, _lines, _capacities) AS r (txn, line, capacity)
                  WHERE txn <> ALL (_refused)) r
            WHERE l.ctid = (SELECT ctid FROM huey.line WHERE name = _namespace || r.line);
        END CASE;

        -- The clock is read again after 'lock_lines', because it may have waited for a lock.
        IF _may_lock_lines AND _lines_to_lock IS NOT NULL THEN
            _locked_lines := _locked_lines || huey.stir(_instance, _lines_to_lock);
            _lines_to_lock := NULL;
            IF _kind = 'lock_lines' THEN
                _now := huey.now();
            END IF;
        END IF;
        _text_at := _text_at + _rows * _shapes[_shape_at + 2];
        _number_at := _number_at + _rows * _shapes[_shape_at + 3];
        _blob_at := _blob_at + _rows * _shapes[_shape_at + 4];
        _shape_at := _shape_at + 4;
    END LOOP;

    -- Delete the placeholder rows. `+ 0` keeps the planner off the index on `expires`.
    IF _locked_keys IS NOT NULL THEN
        DELETE FROM huey.entry
        WHERE key = ANY (ARRAY(SELECT _namespace || k FROM unnest(_locked_keys) k))
          AND expires + 0 = 0;
    END IF;
    IF _locked_lines IS NOT NULL THEN
        _has_work := huey.drop_placeholder_lines(_locked_lines) OR _has_work;
    END IF;
    IF _refused <> '{}' THEN
        UPDATE huey.answer SET txns = _refused, guards = _failed_guards, findings = _found_values
        WHERE sender = _sender;
    END IF;
    IF _has_work THEN
        PERFORM huey.announce(_instance, 'work', 'work');
    END IF;
    IF _changed_keys <> '' THEN
        PERFORM huey.announce(_instance, 'keys', _changed_keys);
    END IF;
END $$;

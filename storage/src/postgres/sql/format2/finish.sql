-- The fast path for a commit that only finishes tasks, stores their records and counts them (see
-- finishes.rs). It takes its locks in the same order as `commit`. It changes nothing and returns
-- false if the commit has been sent before, a task is not in its claim, or a record's key exists.
-- The arguments from `_bucket_names` on are those of `add_buckets`.
CREATE OR REPLACE FUNCTION huey.finish(
    _instance text, _sender bigint, _number bigint, _answer_ttl bigint, _changed_keys text,
    _ids text[], _tokens bigint[], _keys text[], _ttls bigint[], _values bytea[],
    _counters text[], _sums bigint[], _bucket_names text[], _bucket_ttls bigint[], _firsts bigint[],
    _lasts bigint[], _fields text[], _records bytea[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _never constant bigint := 9007199254740991;
    _namespace constant text := _instance || '/';
    _now constant bigint := huey.now();
    _counter_count constant integer[] := ARRAY[cardinality(_counters)];
    _lines text[];
BEGIN
    IF NOT huey.is_new(_sender, _number, _now + _answer_ttl) THEN
        RETURN false;
    END IF;
    PERFORM huey.finish_together(_instance, _ids, _tokens);

    _lines := huey.release_all(_instance, _ids);
    IF _lines IS NOT NULL AND huey.drop_placeholder_lines(huey.stir(_instance, _lines)) THEN
        PERFORM huey.announce(_instance, 'work', 'work');
    END IF;

    IF _bucket_names <> '{}' THEN
        PERFORM huey.add_buckets(_instance, _now, _bucket_names, _bucket_ttls, _firsts, _lasts, _fields,
                                 _records);
    END IF;
    IF EXISTS (SELECT FROM unnest(_keys) key, huey.bucket_of(_namespace || key)) THEN
        RAISE SQLSTATE 'HU002';
    END IF;
    INSERT INTO huey.entry (key, instance, value, expires)
    SELECT _namespace || key, _instance, value, least(_now + ttl, _never)
    FROM (SELECT unnest(_keys), unnest(_ttls), unnest(_values)) AS r (key, ttl, value);

    PERFORM huey.add_to_counters(_instance, _now, '{}', array_fill(0::bigint, _counter_count),
                                 _counters, array_fill(_never, _counter_count), _sums);
    IF _changed_keys <> '' THEN
        PERFORM huey.announce(_instance, 'keys', _changed_keys);
    END IF;
    RETURN true;
EXCEPTION WHEN SQLSTATE 'HU002' OR unique_violation THEN
    RETURN false;
END $$;

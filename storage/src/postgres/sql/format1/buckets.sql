-- Format 1 has no buckets of records, so the shared functions find nothing in them.

CREATE OR REPLACE FUNCTION huey.bucket_value(_key text, _now bigint) RETURNS SETOF bytea
LANGUAGE sql STABLE AS $$ SELECT NULL::bytea WHERE false $$;

CREATE OR REPLACE FUNCTION huey.bucket_entries(
    _from text, _before text, _is_descending boolean, _limit bigint, _now bigint
) RETURNS TABLE (key text, value bytea, expires bigint)
LANGUAGE sql STABLE AS $$ SELECT '', ''::bytea, 0::bigint WHERE false $$;

CREATE OR REPLACE FUNCTION huey.leave_buckets(_instance text, _keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
END $$;

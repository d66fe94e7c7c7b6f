-- The clock, the notifications and the header of a record, which the other functions share.

CREATE OR REPLACE FUNCTION huey.now() RETURNS bigint LANGUAGE sql VOLATILE AS $$
    SELECT (date_part('epoch', clock_timestamp()) * 1000000)::bigint
$$;

-- Returns the instance's NOTIFY channel. The name is hashed because a channel's has at most 63
-- bytes.
CREATE OR REPLACE FUNCTION huey.channel(_instance text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT 'huey_' || left(encode(sha256(_instance::bytea), 'hex'), 32)
$$;

-- Sends the notification `_news`, but only if some process has subscribed to `_topic`.
CREATE OR REPLACE FUNCTION huey.announce(_instance text, _topic text, _news text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify(huey.channel(_instance), _news)
    FROM huey.listener
    WHERE topic = _instance || '/' || _topic AND until > huey.now();
END $$;

-- Subscribes to the notifications of `_topic` for the next `_life` microseconds.
CREATE OR REPLACE FUNCTION huey.want(_instance text, _topic text, _life bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO huey.listener VALUES (_instance || '/' || _topic, huey.now() + _life)
    ON CONFLICT (topic) DO UPDATE SET until = excluded.until;
END $$;

-- Returns the header of a finished task's record, or NULL if it is malformed. The header is JSON
-- that is never encrypted. Bytes 4 to 7 hold its length, and it starts at byte 8.
CREATE OR REPLACE FUNCTION huey.record_header(_value bytea)
RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    _length integer;
BEGIN
    _length := ('x' || encode(substr(_value, 4, 4), 'hex'))::bit(32)::integer;
    RETURN replace(convert_from(substr(_value, 8, _length), 'UTF8'), E'\\u0000', E'\\u0020')::json;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

-- The clock and the notifications, which the other functions share.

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

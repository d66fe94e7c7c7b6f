-- A view for the application's own queries. It shows the unfinished tasks, and the finished tasks
-- that have a record.
CREATE OR REPLACE VIEW huey.tasks AS
SELECT instance, id, name AS task, split_part(queue, chr(31), 1) AS queue,
       nullif(task_group, '') AS task_group, priority,
       CASE coalesce((SELECT substr(list, length(instance) + 2, 1) FROM huey.run
                      WHERE last BETWEEN arrival AND arrival + 31 AND first + 0 <= arrival LIMIT 1), 'c')
           WHEN 'c' THEN 'running'
           WHEN 'p' THEN 'waiting'
           WHEN 'r' THEN 'pending'
           ELSE CASE WHEN to_timestamp(due / 1e6) > statement_timestamp()
                     THEN 'scheduled' ELSE 'pending' END
       END COLLATE "default" AS state,
       to_timestamp(due / 1e6) AS due_at, NULL::timestamptz AS finished_at
FROM huey.message
UNION ALL
SELECT instance, substr(key, length(instance) + length(kind) + 3), header ->> 'task',
       header ->> 'queue', header ->> 'group', coalesce((header ->> 'priority')::integer, 0),
       CASE WHEN kind = 'done' THEN 'completed'
            WHEN header #>> '{last,failure,kind}' IN ('rejected', 'revoked', 'expired')
            THEN header #>> '{last,failure,kind}'
            WHEN kind = 'failed' THEN 'failed'
            ELSE 'cancelled' END,
       to_timestamp((header ->> 'due')::bigint / 1e6),
       to_timestamp((header #>> '{last,finished}')::bigint / 1e6)
FROM (SELECT expires, key, instance, value FROM huey.entry
      UNION ALL
      SELECT expires, name || unnest(fields), instance, unnest(records) FROM huey.bucket) entries,
     LATERAL (SELECT split_part(key, '/', 2)) AS k (kind), huey.record_header(value) header
WHERE kind IN ('done', 'failed', 'dropped')
  AND expires > date_part('epoch', statement_timestamp()) * 1e6;

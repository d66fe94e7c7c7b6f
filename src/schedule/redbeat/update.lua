-- Sets an entry's score and perhaps its meta. An outside edit since they were read wins.
-- In a Cluster the sorted set is not given, and a reply of 1 tells the caller to set the score.
local entry, index = KEYS[1], KEYS[2]
local seen_definition, seen_meta, score, meta = unpack(ARGV)

local definition, old_meta = unpack(redis.call('HMGET', entry, 'definition', 'meta'))
if not definition or (old_meta or '') ~= seen_meta then return 0 end
if meta then redis.call('HSET', entry, 'meta', meta) end
if definition ~= seen_definition then return 0 end
if not index then return 1 end
redis.call('ZADD', index, 'XX', score, entry)
return 0

-- Sets an entry's score and perhaps its meta. An outside edit since they were read wins.
local entry, index = KEYS[1], KEYS[2]
local seen_definition, seen_meta, score, meta = unpack(ARGV)

local definition, old_meta = unpack(redis.call('HMGET', entry, 'definition', 'meta'))
if not definition or (old_meta or '') ~= seen_meta then return end
if meta then redis.call('HSET', entry, 'meta', meta) end
if definition == seen_definition then redis.call('ZADD', index, 'XX', score, entry) end

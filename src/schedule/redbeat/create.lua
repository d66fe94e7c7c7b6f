-- Writes an entry's definition and meta unless its key exists, and returns 1 if it did.
local entry = KEYS[1]
local definition, meta = unpack(ARGV)

if redis.call('EXISTS', entry) == 1 then return 0 end
redis.call('HSET', entry, 'definition', definition, 'meta', meta)
return 1

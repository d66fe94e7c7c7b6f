-- Reads an entry's definition and meta. A key that is no hash reads as a missing entry.
local row = redis.pcall('HMGET', KEYS[1], 'definition', 'meta')
return {row[1] or false, row[2] or ''}

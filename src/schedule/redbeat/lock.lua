-- Holds RedBeat's lock for ARGV[2] milliseconds, or frees it if that is 0, unless another has it.
local lock, owner, milliseconds = KEYS[1], ARGV[1], ARGV[2]

local holder = redis.call('GET', lock)
if holder and holder ~= owner then return 0 end
if milliseconds == '0' then
  redis.call('DEL', lock)
else
  redis.call('SET', lock, owner, 'PX', milliseconds)
end
return 1

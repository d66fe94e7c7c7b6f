-- What every script starts with. KEYS[1] is the prefix of the instance's keys, which holds a hash
-- tag. ARGV[1] is the format version and ARGV[2] the arguments, in MessagePack.
--
--   tasks            hash  id -> arrival, due, state, place, queue, priority, token, strikes,
--                          name, group, body
--   claims           hash  id -> token, lease; overrides the row, so that a claim copies no body
--   list:<s><place>  zset  the tasks in one state and place, in byte order (see member)
--   places:<s>       zset  the places whose list is not empty, in byte order
--   values           hash  key -> value;  keys: zset in byte order;  expiries: zset by time
--   permits:<line>   zset  holder by expiry;  held: zset of holder NUL line, in byte order;
--                          permit-expiries: the same by time
--   capacities       hash  line -> limit, or -1 for a gate;  wakes: zset of lines by time

local call, unpack = redis.call, unpack
local PREFIX = KEYS[1]
local TASKS = PREFIX .. 'tasks'

local format = call('GET', PREFIX .. 'format')
if format and format ~= ARGV[1] then
  return redis.error_reply('FORMAT ' .. format)
end

local args = cmsgpack.unpack(ARGV[2])
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- A user who may not publish loses only wake-ups, and not the rest of the script.
local function announce(news)
  redis.pcall('PUBLISH', PREFIX .. 'news', news)
end

-- Runs a variadic command in pieces, since unpack stops near 8,000 values.
local function bulk(command, key, items)
  local count = #items
  if count <= 4000 then
    return count > 0 and call(command, key, unpack(items)) or {}
  end
  local replies = {}
  for first = 1, count, 4000 do
    local reply = call(command, key, unpack(items, first, math.min(first + 3999, count)))
    if type(reply) == 'table' then
      for i = 1, #reply do replies[first + i - 1] = reply[i] end
    end
  end
  return replies
end

-- The answer to a commit that has been applied before, if this is one.
local function first_answer(key, number, life)
  local last = call('GET', key)
  if not last then return nil end
  local last_number, answer = cmsgpack.unpack(last)
  if last_number > number then return redis.error_reply('SUPERSEDED by a later commit') end
  if last_number < number then return nil end
  -- WAIT covers only what its own connection has written.
  call('EXPIRE', key, life)
  return answer
end


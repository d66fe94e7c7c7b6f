-- The start of every script, whose files scripts.rs lists. KEYS[1] is the prefix of the instance's
-- keys. It holds a hash tag, so that a Cluster keeps them all on one node.
--
-- The keys after the prefix follow. <s> is a state: r (ready), s (scheduled) or p (parked on a
-- line). A zset "in byte order" gives every member the score 0.
--
--   tasks            hash    id -> row: arrival, due, state, place, queue, priority, token,
--                            strikes, name, group, body
--   list:<s><place>  zset    the tasks of one state and place, in byte order (see `member`)
--   places:<s>       zset    the places whose list is not empty, in byte order
--   claims           hash    id -> token, lease. It overrides the row, so that a claim need not
--                            rewrite the row and copy its body.
--   packed-members   hash    token -> the tasks of a large claim, which are not in `claims`
--   packed-marks     hash    token -> which of those are still claimed (see packed.lua)
--   unpacking        string  set and deleted again whenever a packed claim is unpacked
--   nothing                  never exists; deleting it shows whether the server is a replica
--   claim-counts     hash    lease -> the number of tasks claimed under it
--   values           hash    key -> value
--   keys             zset    the keys of `values`, in byte order
--   expiries         zset    the keys of `values` that expire, by time
--   bucket:<name>    hash    the rest of a key -> expiry, value (see keys.lua)
--   buckets          zset    the names of the buckets, in byte order
--   bucket-expiries  zset    a bucket's name and the fields that one commit has put in it, by time
--   permits:<line>   zset    the holders of a line's permits, by expiry
--   held             zset    every permit as holder, NUL and line, in byte order
--   permit-expiries  zset    the members of `held` that expire, by time
--   capacities       hash    line -> limit, or -1 for a gate
--   wakes            zset    the lines, by the time at which a claim should next check them
--   answer:<sender>  string  the number of a sender's last commit, and its answer
--   arrivals         string  the counter for the order of arrival
--   format           string  the format version
--
-- Format 1 has no buckets and no packed claims. In place of `claim-counts` it has a list for each
-- lease, with the state c.

local call, unpack = redis.call, unpack
local PREFIX = KEYS[1]
local TASKS, FORMAT = PREFIX .. 'tasks', PREFIX .. 'format'
-- The format while `migrate` moves keys into their buckets.
local MIGRATING = '2-migrating'

-- ARGV[1] is the sender of a commit, and is empty in any other script. Its last answer is read
-- together with the format, because each command costs an enqueue about a microsecond.
local ANSWER = PREFIX .. 'answer:' .. ARGV[1]
local format, last_commit = unpack(call('MGET', FORMAT, ANSWER))
if format and format ~= '2' and format ~= '1' and format ~= MIGRATING then
  return redis.error_reply('FORMAT ' .. format)
end

local args = cmsgpack.unpack(ARGV[2])
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Publishes a wake-up. With pcall, a user who may not publish loses only the wake-up, and the
-- script goes on.
local function announce(notification)
  redis.pcall('PUBLISH', PREFIX .. 'news', notification)
end

-- Runs a command on many items, 4,000 at a time, because Lua's unpack fails near 8,000 values.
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

-- Returns the stored answer if this commit has been applied before, an error if its sender has sent
-- a later one, and nil if it is new.
local function first_answer(number, ttl)
  if not last_commit then return nil end
  local last_number, answer = cmsgpack.unpack(last_commit)
  if last_number > number then return redis.error_reply('SUPERSEDED by a later commit') end
  if last_number < number then return nil end
  -- WAIT covers only the writes of its own connection. This write makes the caller's WAIT cover the
  -- first attempt too, which may have used another connection.
  call('EXPIRE', ANSWER, ttl)
  return answer
end


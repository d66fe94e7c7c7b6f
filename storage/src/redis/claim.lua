-- Makes due and admitted tasks ready, then moves ready tasks under a lease.
-- Returns the time, the next due time, the queues that still have tasks, and the tasks taken.

local lease, token, queues, queue_limits, max, max_bytes, max_moved = unpack(args)
continue_when_full()

-- Making a task ready rewrites its row, body included, so the bytes moved are limited as well as
-- the number of tasks.
local moved, moved_bytes, MAX_MOVED_BYTES = 0, 0, 32 * 1024 * 1024

local function can_move()
  return moved < max_moved and moved_bytes < MAX_MOVED_BYTES
end

-- Makes as many of these members ready as the limits allow, in order, and returns their ids.
local function make_ready(state, place, members)
  local ids = {}
  for i, name in ipairs(members) do
    if not can_move() then break end
    moved, moved_bytes = moved + 1, moved_bytes + member_size(name)
    ids[i] = member_id(name)
    remove_from_list(state, place, name)
  end
  for i, packed in ipairs(bulk('HMGET', TASKS, ids)) do
    if packed then
      local row = { cmsgpack.unpack(packed) }
      row[STATE], row[PLACE] = 'r', row[QUEUE]
      store(ids[i], row)
    end
  end
  flush()
  return ids
end

-- Returns how many tasks a line can admit now, and the earliest time at which it may have room. A
-- negative capacity is a gate, which admits every task once no permit is live.
local function room(line, capacity)
  local live = live_permits(line)
  local free = capacity >= 0 and capacity - live or (live == 0 and max_moved or 0)
  if free > 0 then return free, now end
  local first = call('ZRANGEBYSCORE', PREFIX .. 'permits:' .. line, '(' .. digits(now), '+inf',
    'WITHSCORES', 'LIMIT', 0, 1)
  return 0, capacity ~= 0 and first[2] or NEVER
end

-- Makes a line's parked tasks ready while it has room, and notes when to check it next.
local function admit(line)
  local capacity = tonumber(call('HGET', CAPACITIES, line)) or -1
  local parked = list_key('p', line)
  -- An admitted task that already held a permit uses no further room, so the loop checks for room
  -- again.
  repeat
    local free = math.min(room(line, capacity), max_moved)
    local ids = free > 0 and make_ready('p', line, call('ZRANGE', parked, 0, free - 1)) or {}
    for _, id in ipairs(capacity >= 0 and ids or {}) do set_permit(line, id, NEVER) end
  until #ids == 0 or #ids < free
  if call('EXISTS', parked) == 1 then
    call('ZADD', WAKES, select(2, room(line, capacity)), line)
  else
    call('ZREM', WAKES, line)
    call('HDEL', CAPACITIES, line)
  end
end

local scheduled = list_key('s', '')
make_ready('s', '', call('ZRANGEBYLEX', scheduled, '-', due_bound(), 'LIMIT', 0, max_moved))
local promoted = moved
moved, moved_bytes = 0, 0
for _, line in ipairs(call('ZRANGEBYSCORE', WAKES, '-inf', now, 'LIMIT', 0, max_moved)) do
  if can_move() then admit(line) end
end

-- Take ready tasks from each queue in turn, but only if the lease is live.
local ids, bytes = {}, 0
for queue_index, queue in ipairs(live_values({ lease })[1] and queues or {}) do
  local limit = math.min(queue_limits[queue_index], max - #ids)
  local ready = list_key('r', queue)
  local before = #ids
  local count = before
  for _, name in ipairs(limit > 0 and call('ZRANGE', ready, 0, limit - 1) or {}) do
    if bytes >= max_bytes then break end
    count, bytes = count + 1, bytes + member_size(name)
    ids[count] = member_id(name)
  end
  if count > before then
    call('ZREMRANGEBYRANK', ready, 0, count - before - 1)
    forget_if_empty('r', queue)
  end
end

if #ids > 0 then
  local claim, claims, members = cmsgpack.pack(token, lease), {}, {}
  for i = 1, #ids do
    claims[2 * i - 1], claims[2 * i] = ids[i], claim
    members[2 * i - 1], members[2 * i] = '0', ids[i]
  end
  bulk('HSET', CLAIMS, claims)
  pending_adds.c = { [lease] = members }
  flush()
end

local first_scheduled = call('ZRANGE', scheduled, 0, 0)[1]
local next_due = math.min(
  first_scheduled and struct.unpack('>I8', first_scheduled) or NEVER,
  tonumber(call('ZRANGE', WAKES, 0, 0, 'WITHSCORES')[2]) or NEVER)
local waiting = call('ZRANGE', PREFIX .. 'places:r', 0, -1)
if promoted + moved > 0 and #waiting > 0 then announce('work') end

return { now, next_due, waiting, ids, bulk('HMGET', TASKS, ids) }

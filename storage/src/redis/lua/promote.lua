-- Makes due and admitted tasks ready, up to `max_moved` of each, and returns whether there were any.
-- This and lists.lua are the body of the function `promote` (see scripts.rs).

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
    if capacity >= 0 and #ids > 0 then set_permits(line, ids, NEVER) end
  until #ids == 0 or #ids < free
  if call('EXISTS', parked) == 1 then
    call('ZADD', WAKES, select(2, room(line, capacity)), line)
  else
    call('ZREM', WAKES, line)
    call('HDEL', CAPACITIES, line)
  end
end

continue_when_full()
make_ready('s', '', call('ZRANGEBYLEX', list_key('s', ''), '-', due_bound(), 'LIMIT', 0, max_moved))
local has_moved_scheduled = moved > 0
moved, moved_bytes = 0, 0
for _, line in ipairs(call('ZRANGEBYSCORE', WAKES, '-inf', now, 'LIMIT', 0, max_moved)) do
  if can_move() then admit(line) end
end
return has_moved_scheduled or moved > 0

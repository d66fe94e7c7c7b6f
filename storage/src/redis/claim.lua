-- Makes due and admitted tasks ready, then moves ready tasks under a lease.
-- Returns the time, the next due time, the queues that still have tasks, and the tasks taken.

local lease, token, queues, mosts, max, max_bytes, most_moved = unpack(args)
go_on_if_full()

-- Bodies are copied when a task becomes ready, so their total is bounded too.
local moved, moved_bytes, MOST_MOVED_BYTES = 0, 0, 32 * 1024 * 1024

local function can_move()
  return moved < most_moved and moved_bytes < MOST_MOVED_BYTES
end

-- Makes the first of these members ready, and returns their ids.
local function make_ready(state, place, members)
  local ids = {}
  for i, name in ipairs(members) do
    if not can_move() then break end
    moved, moved_bytes = moved + 1, moved_bytes + member_size(name)
    ids[i] = member_id(name)
    delist(state, place, name)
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

-- How many a line can admit now, and the first time at which it may have room.
local function room(line, capacity)
  local live = live_permits(line)
  local free = capacity >= 0 and capacity - live or (live == 0 and most_moved or 0)
  if free > 0 then return free, now end
  local first = call('ZRANGEBYSCORE', PREFIX .. 'permits:' .. line, '(' .. digits(now), '+inf',
    'WITHSCORES', 'LIMIT', 0, 1)
  return 0, capacity ~= 0 and first[2] or NEVER
end

local function admit(line)
  local capacity = tonumber(call('HGET', CAPACITIES, line)) or -1
  local parked = list_key('p', line)
  -- A task that had a permit already takes up no room, so there may be room for another.
  repeat
    local free = math.min(room(line, capacity), most_moved)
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
make_ready('s', '', call('ZRANGEBYLEX', scheduled, '-', due_bound(), 'LIMIT', 0, most_moved))
local promoted = moved
moved, moved_bytes = 0, 0
for _, line in ipairs(call('ZRANGEBYSCORE', WAKES, '-inf', now, 'LIMIT', 0, most_moved)) do
  if can_move() then admit(line) end
end

local ids, bytes = {}, 0
for turn, queue in ipairs(live_values({ lease })[1] and queues or {}) do
  local most, before, ready = math.min(mosts[turn], max - #ids), #ids, list_key('r', queue)
  local count = before
  for _, name in ipairs(most > 0 and call('ZRANGE', ready, 0, most - 1) or {}) do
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
  entering.c = { [lease] = members }
  flush()
end

local first_scheduled = call('ZRANGE', scheduled, 0, 0)[1]
local next_due = math.min(
  first_scheduled and struct.unpack('>I8', first_scheduled) or NEVER,
  tonumber(call('ZRANGE', WAKES, 0, 0, 'WITHSCORES')[2]) or NEVER)
local waiting = call('ZRANGE', PREFIX .. 'places:r', 0, -1)
if promoted + moved > 0 and #waiting > 0 then announce('work') end

return { now, next_due, waiting, ids, bulk('HMGET', TASKS, ids) }

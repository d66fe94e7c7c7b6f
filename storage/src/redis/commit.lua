-- Applies the steps of one commit, as steps.rs has planned them. Returns, in MessagePack, each
-- guard that failed: its transaction, its index and the value that it found. Redis cannot roll a
-- script back, so nothing here may raise an error.

local sender, number, token, notification, steps, answer_ttl, is_new_work = unpack(args)

local answer_key = PREFIX .. 'answer:' .. sender
local repeated = first_answer(answer_key, number, answer_ttl)
if repeated then return repeated end
-- A full Redis refuses only new tasks, so that consumers can still drain it.
if is_new_work == 0 then continue_when_full() end
call('SETNX', PREFIX .. 'format', ARGV[1])

local refused, failures, has_marked_line = {}, {}, false

local function refuse(txn, guard, found)
  refused[txn] = true
  failures[#failures + 1] = found and { txn, guard, found } or { txn, guard }
end

-- A cache of the tasks that have been looked up, by id. It holds the row of an unclaimed task, only
-- the state, place and token of a claimed one, and false for one that is not stored.
local known = {}

local function look_up(ids)
  local missing, unclaimed, parsed = {}, {}, {}
  for i = 1, #ids do
    if known[ids[i]] == nil then missing[#missing + 1] = ids[i] end
  end
  local claims = bulk('HMGET', CLAIMS, missing)
  for i = 1, #missing do
    local claim = claims[i]
    if not claim then
      unclaimed[#unclaimed + 1] = missing[i]
    else
      if not parsed[claim] then
        local claim_token, lease = cmsgpack.unpack(claim)
        parsed[claim] = { [STATE] = 'c', [PLACE] = lease, [TOKEN] = claim_token }
      end
      known[missing[i]] = parsed[claim]
    end
  end
  for i, packed in ipairs(bulk('HMGET', TASKS, unclaimed)) do
    known[unclaimed[i]] = packed and { cmsgpack.unpack(packed) }
  end
end

-- Takes tasks out of their lists, and ends their claims.
local function detach(ids)
  look_up(ids)
  for i = 1, #ids do
    local id = ids[i]
    local row = known[id]
    if row then
      remove_from_list(row[STATE], row[PLACE], row[STATE] == 'c' and id or member(id, row))
    end
    known[id] = nil
  end
  bulk('HDEL', CLAIMS, ids)
end

-- Marks a line that has parked tasks, so that the next claim checks whether they can start.
local function mark_line(line)
  if call('HEXISTS', CAPACITIES, line) == 1 then
    call('ZADD', WAKES, now, line)
    has_marked_line = true
  end
end

local function release_all(holder)
  for _, name in ipairs(call('ZRANGEBYLEX', HELD, '[' .. holder .. '\0', '(' .. holder .. '\1')) do
    local line = string.sub(name, #holder + 2)
    set_permit(line, holder, nil)
    mark_line(line)
  end
end

-- Returns a task's state, place and due time. `how` says where it goes: into its queue now (0), at
-- `time` (1), after the delay `time` (2), or onto `line` (3).
local function destination(how, time, line, queue, due)
  if how == 0 then return 'r', queue, math.min(due, now) end
  if how == 3 then return 'p', line, math.min(due, now) end
  due = how == 1 and time or math.min(now + time, NEVER)
  if due > now then return 's', '', due end
  return 'r', queue, due
end

local function put(keys, ttls, values)
  local fields, order, expiring, lasting, times = {}, {}, {}, {}, {}
  for i = 1, #keys do
    local key, ttl = keys[i], ttls[i]
    fields[2 * i - 1], fields[2 * i] = key, values[i]
    order[2 * i - 1], order[2 * i] = '0', key
    if now + ttl < NEVER then
      times[ttl] = times[ttl] or digits(now + ttl)
      local count = #expiring
      expiring[count + 1], expiring[count + 2] = times[ttl], key
    else
      lasting[#lasting + 1] = key
    end
  end
  bulk('HSET', VALUES, fields)
  bulk('ZADD', KEY_ORDER, order)
  bulk('ZADD', EXPIRIES, expiring)
  bulk('ZREM', EXPIRIES, lasting)
end

-- One function for each kind of step. A guard's function takes the rows' transactions and then the
-- step's columns. An operation's function takes only the columns.
local guards, ops = {}, { put = put, delete = delete_keys }

function guards.if_token(txns, ids, indexes, tokens)
  look_up(ids)
  for i = 1, #ids do
    local row = known[ids[i]]
    if not row or row[TOKEN] ~= tokens[i] then refuse(txns[i], indexes[i]) end
  end
end

function guards.if_key(txns, keys, indexes, present, expected)
  local values = live_values(keys)
  for i = 1, #keys do
    if values[i] ~= (present[i] == 1 and expected[i]) then refuse(txns[i], indexes[i], values[i]) end
  end
end

function guards.if_room(txns, lines, holders, indexes, limits)
  for i, line in ipairs(lines) do
    local own = call('ZSCORE', PREFIX .. 'permits:' .. line, holders[i])
    local room = own and tonumber(own) > now
      or call('EXISTS', list_key('p', line)) == 0 and live_permits(line) < limits[i]
    if not room then refuse(txns[i], indexes[i]) end
  end
end

function ops.remove(ids)
  if call('EXISTS', HELD) == 1 then
    look_up(ids)
    for _, id in ipairs(ids) do
      if known[id] then release_all(id) end
    end
  end
  detach(ids)
  bulk('HDEL', TASKS, ids)
  flush()
end

-- Returns the lease under which all these tasks are claimed, if there is one and every token
-- matches. Otherwise it returns nil.
local function common_lease(ids, tokens)
  local claims, seen, claim_token, lease = bulk('HMGET', CLAIMS, ids), nil, nil, nil
  for i = 1, #ids do
    if claims[i] ~= seen then
      if not claims[i] then return nil end
      local earlier = lease
      seen = claims[i]
      claim_token, lease = cmsgpack.unpack(seen)
      if earlier and earlier ~= lease then return nil end
    end
    if claim_token ~= tokens[i] then return nil end
  end
  return lease
end

function guards.finish(txns, ids, tokens)
  -- This is the fast path for the usual case: one consumer finishes tasks that it has claimed, and
  -- the instance has no permits.
  local lease = not next(known) and call('EXISTS', HELD) == 0 and common_lease(ids, tokens)
  if lease then
    bulk('HDEL', CLAIMS, ids)
    bulk('HDEL', TASKS, ids)
    pending_removals.c = { [lease] = ids }
    return flush()
  end
  look_up(ids)
  local held = {}
  for i = 1, #ids do
    local row = known[ids[i]]
    if row and row[TOKEN] == tokens[i] then held[#held + 1] = ids[i] else refuse(txns[i], 0) end
  end
  ops.remove(held)
end

function ops.requeue(ids, queues, lines, hows, times, strikes)
  detach(ids)
  local any_permit = call('EXISTS', HELD) == 1
  for i, packed in ipairs(bulk('HMGET', TASKS, ids)) do
    if packed then
      local row = { cmsgpack.unpack(packed) }
      row[STATE], row[PLACE], row[DUE] = destination(hows[i], times[i], lines[i], queues[i], row[DUE])
      row[QUEUE], row[TOKEN], row[STRIKES] = queues[i], token, strikes[i]
      store(ids[i], row)
      if any_permit and row[STATE] ~= 'p' then release_all(ids[i]) end
    end
  end
  flush()
end

function ops.rewrite(ids, bodies)
  local claims = bulk('HMGET', CLAIMS, ids)
  for i, packed in ipairs(bulk('HMGET', TASKS, ids)) do
    if packed then
      local row = { cmsgpack.unpack(packed) }
      local old = member(ids[i], row)
      row[BODY], known[ids[i]] = bodies[i], nil
      if claims[i] then
        call('HSET', TASKS, ids[i], cmsgpack.pack(unpack(row)))
      else
        remove_from_list(row[STATE], row[PLACE], old)
        store(ids[i], row)
      end
    end
  end
  flush()
end

function ops.push(ids, queues, lines, names, groups, hows, times, priorities, bodies)
  local arrival = call('INCRBY', PREFIX .. 'arrivals', #ids) - #ids
  local stored = bulk('HMGET', TASKS, ids)
  for i = 1, #ids do
    if not stored[i] then
      local state, place, due = destination(hows[i], times[i], lines[i], queues[i], now)
      store(ids[i], {
        arrival + i, due, state, place, queues[i], priorities[i], token, 0,
        names[i], groups[i], bodies[i],
      })
      known[ids[i]] = nil
    end
  end
  flush()
end

function ops.release(lines, holders)
  for i, line in ipairs(lines) do
    set_permit(line, holders[i], nil)
    mark_line(line)
  end
end

function ops.take(lines, holders, ttls)
  for i, line in ipairs(lines) do
    set_permit(line, holders[i], math.min(now + ttls[i], NEVER))
    mark_line(line)
  end
end

function ops.resize(lines, capacities)
  for i, line in ipairs(lines) do
    if line ~= lines[i - 1] then
      call('HSET', CAPACITIES, line, capacities[i])
      mark_line(line)
    end
  end
end

function ops.add(keys, ttls, amounts)
  local slots, names, key_ttls, sums = {}, {}, {}, {}
  for i = 1, #keys do
    local slot = slots[keys[i]]
    if not slot then
      slot = #names + 1
      slots[keys[i]], names[slot], key_ttls[slot], sums[slot] = slot, keys[i], ttls[i], 0
    end
    sums[slot] = sums[slot] + amounts[i]
  end
  for slot, old in ipairs(live_values(names)) do
    local old_digits = old and string.match(old, '^%-?(%d+)$')
    sums[slot] = digits(sums[slot] + (old_digits and #old_digits <= 15 and tonumber(old) or 0))
  end
  put(names, key_ttls, sums)
end

-- Returns a column without the rows of refused transactions.
local function without_refused(column, txns)
  local remaining = {}
  for i = 1, #txns do
    if not refused[txns[i]] then remaining[#remaining + 1] = column[i] end
  end
  return remaining
end

-- A step is its kind, the transaction of each row, and then its columns.
for _, step in ipairs(steps) do
  local kind, txns = step[1], step[2]
  if guards[kind] then
    guards[kind](unpack(step, 2))
  else
    if #failures > 0 then
      for column = 3, #step do step[column] = without_refused(step[column], txns) end
    end
    if #step[3] > 0 then ops[kind](unpack(step, 3)) end
  end
end

if has_marked_line then notification = notification .. ' work' end
if notification ~= '' then announce(notification) end

local answer = cmsgpack.pack(failures)
call('SET', answer_key, cmsgpack.pack(number, answer), 'EX', answer_ttl)
return answer

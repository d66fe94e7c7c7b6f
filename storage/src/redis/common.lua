-- The helpers that commit.lua, claim.lua and query.lua share. This file is appended to start.lua.

local NEVER, CLAIMS = 9007199254740991, PREFIX .. 'claims'
local VALUES, KEY_ORDER, EXPIRIES = PREFIX .. 'values', PREFIX .. 'keys', PREFIX .. 'expiries'
local HELD, PERMIT_EXPIRIES = PREFIX .. 'held', PREFIX .. 'permit-expiries'
local CAPACITIES, WAKES = PREFIX .. 'capacities', PREFIX .. 'wakes'
-- The positions of the fields in a task's row.
local ARRIVAL, DUE, STATE, PLACE, QUEUE, PRIORITY, TOKEN, STRIKES, BODY = 1, 2, 3, 4, 5, 6, 7, 8, 11

-- Lets the script run although Redis has reached its maxmemory. Redis checks memory only at a
-- script's first write, and only if that write can take memory. This DEL takes none, and changes
-- nothing because no key is named by the bare prefix.
local function continue_when_full()
  call('DEL', PREFIX)
end

-- Formats an integer in full. Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%d', number)
end

-- The values of keys, with false for one that is absent or has expired.
local function live_values(keys)
  local values, expiries = bulk('HMGET', VALUES, keys), bulk('ZMSCORE', EXPIRIES, keys)
  for i = 1, #keys do
    if expiries[i] and tonumber(expiries[i]) <= now then values[i] = false end
  end
  return values
end

local function list_key(state, place)
  return PREFIX .. 'list:' .. state .. place
end

-- Returns the first bytes of the list member with this rank and arrival. A rank is a due time or a
-- negated priority. 2^31 is added to the latter, so that it sorts as an unsigned number.
local function position(state, rank, arrival)
  return struct.pack('>I8I8', state == 's' and rank or rank + 2147483648, arrival)
end

-- Returns the member that stands for an unclaimed task in its list: its position, the size of its
-- body, and its id. A claimed task's member is just its id.
local function member(id, row)
  local rank = row[STATE] == 's' and row[DUE] or 2147483648 - row[PRIORITY]
  return struct.pack('>I8I8I4c0', rank, row[ARRIVAL], #row[BODY], id)
end

local function member_id(name) return string.sub(name, 21) end
local function member_size(name) return (struct.unpack('>I4', name, 17)) end

-- Returns the ZRANGEBYLEX bound just above the scheduled tasks that are due.
local function due_bound() return '(' .. position('s', now + 1, 0) end

-- A row and a claim for each id, with false where there is none.
local function read_tasks(ids)
  return { bulk('HMGET', TASKS, ids), bulk('HMGET', CLAIMS, ids), ids }
end

local function live_permits(line)
  return call('ZCOUNT', PREFIX .. 'permits:' .. line, '(' .. digits(now), '+inf')
end

-- Gives `holder` a permit that lasts until `expires`, or releases the permit if `expires` is nil.
local function set_permit(line, holder, expires)
  local permits, name = PREFIX .. 'permits:' .. line, holder .. '\0' .. line
  if expires then
    call('ZADD', permits, expires, holder)
    call('ZADD', HELD, '0', name)
  else
    call('ZREM', permits, holder)
    call('ZREM', HELD, name)
  end
  if expires and expires < NEVER then
    call('ZADD', PERMIT_EXPIRIES, expires, name)
  else
    call('ZREM', PERMIT_EXPIRIES, name)
  end
end

-- Changes to tasks are collected here. `flush` then writes them, with one command for each list.
local pending_rows, pending_adds, pending_removals = {}, {}, {}

-- Returns the pending members of one list. The tables are nested by state and then by place,
-- because joining the two into one key would build and hash a new string for each task.
local function pending_list(lists, state, place)
  local places = lists[state]
  local list = places and places[place]
  if not list then
    list, places = {}, places or {}
    lists[state], places[place] = places, list
  end
  return list
end

local function add_to_list(state, place, name)
  local list = pending_list(pending_adds, state, place)
  local count = #list
  list[count + 1], list[count + 2] = '0', name
end

local function remove_from_list(state, place, name)
  local list = pending_list(pending_removals, state, place)
  list[#list + 1] = name
end

local function store(id, row)
  local count = #pending_rows
  pending_rows[count + 1], pending_rows[count + 2] = id, cmsgpack.pack(unpack(row))
  add_to_list(row[STATE], row[PLACE], member(id, row))
end

local function forget_if_empty(state, place)
  if call('EXISTS', list_key(state, place)) == 0 then
    call('ZREM', PREFIX .. 'places:' .. state, place)
  end
end

local function flush()
  for state, places in pairs(pending_removals) do
    for place, members in pairs(places) do
      bulk('ZREM', list_key(state, place), members)
      forget_if_empty(state, place)
    end
  end
  bulk('HSET', TASKS, pending_rows)
  for state, places in pairs(pending_adds) do
    for place, members in pairs(places) do
      bulk('ZADD', list_key(state, place), members)
      call('ZADD', PREFIX .. 'places:' .. state, '0', place)
    end
  end
  pending_rows, pending_adds, pending_removals = {}, {}, {}
end

local function delete_keys(keys)
  bulk('HDEL', VALUES, keys)
  bulk('ZREM', KEY_ORDER, keys)
  bulk('ZREM', EXPIRIES, keys)
end


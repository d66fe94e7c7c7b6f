-- The reads and the sweep. The script's first argument names the one to run.

local queries = { find = read_tasks }

function queries.get(keys)
  return { now, live_values(keys) }
end

-- Shortens `fields` once the values of the fields so far amount to `bytes`. Returns 1 if there may
-- be more fields to read, and 0 if not.
local function truncate_to_bytes(hash, fields, limit, bytes)
  local count = #fields
  for i = 1, count do
    if bytes <= 0 then fields[i] = nil else bytes = bytes - call('HSTRLEN', hash, fields[i]) end
  end
  return (count == limit or #fields < count) and 1 or 0
end

local function expiry_times(zset, members)
  local times = bulk('ZMSCORE', zset, members)
  for i = 1, #members do times[i] = tonumber(times[i]) or NEVER end
  return times
end

-- Reads keys from the ZRANGEBYLEX bound `start` on. Going forwards, it ends after the last key with
-- the prefix `stop`. Going backwards, it ends at the key `stop`.
function queries.keys(is_back, start, stop, limit, bytes)
  local keys = is_back == 1 and call('ZREVRANGEBYLEX', KEY_ORDER, start, '[' .. stop, 'LIMIT', 0, limit)
    or call('ZRANGEBYLEX', KEY_ORDER, start, '(' .. stop .. '\255', 'LIMIT', 0, limit)
  local more = truncate_to_bytes(VALUES, keys, limit, bytes)
  return { now, keys, bulk('HMGET', VALUES, keys), expiry_times(EXPIRIES, keys), more }
end

function queries.list(state, place, limit, bytes, rank, arrival, id)
  local from = '-'
  if id then from = state == 'c' and '(' .. id or '[' .. position(state, rank, arrival + 1) end
  local ids = call('ZRANGEBYLEX', list_key(state, place), from, '+', 'LIMIT', 0, limit)
  for i = 1, state == 'c' and 0 or #ids do ids[i] = member_id(ids[i]) end
  local more = truncate_to_bytes(TASKS, ids, limit, bytes)
  return { read_tasks(ids), more }
end

function queries.counts(state, from, limit, due_name, later_name)
  if state == 's' then
    local due = call('ZLEXCOUNT', list_key('s', ''), '-', due_bound())
    return { { due_name, later_name }, { due, call('ZCARD', list_key('s', '')) - due } }
  end
  local places = call('ZRANGEBYLEX', PREFIX .. 'places:' .. state, from, '+', 'LIMIT', 0, limit)
  local counts = {}
  for i, place in ipairs(places) do counts[i] = call('ZCARD', list_key(state, place)) end
  return { places, counts }
end

function queries.holders(line, cursor, limit)
  local found, live = call('ZSCAN', PREFIX .. 'permits:' .. line, cursor, 'COUNT', limit), {}
  for i = 1, #found[2], 2 do
    if tonumber(found[2][i + 1]) > now then live[#live + 1] = found[2][i] end
  end
  return { found[1], live }
end

function queries.permits(holder, line, limit)
  local names = call('ZRANGEBYLEX', HELD, '(' .. holder .. '\0' .. line, '+', 'LIMIT', 0, limit)
  return { now, names, expiry_times(PERMIT_EXPIRIES, names) }
end

function queries.capacities(lines)
  return bulk('HMGET', CAPACITIES, lines)
end

function queries.sweep(limit)
  local keys = call('ZRANGEBYSCORE', EXPIRIES, '-inf', now, 'LIMIT', 0, limit)
  delete_keys(keys)
  local permits = call('ZRANGEBYSCORE', PERMIT_EXPIRIES, '-inf', now, 'LIMIT', 0, limit)
  for _, name in ipairs(permits) do
    local separator = string.find(name, '\0', 1, true)
    set_permit(string.sub(name, separator + 1), string.sub(name, 1, separator - 1), nil)
  end
  return #keys + #permits
end

return queries[args[1]](unpack(args, 2))

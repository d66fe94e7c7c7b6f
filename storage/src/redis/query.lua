-- The reads, and the sweep. The first argument names which.

local queries = { find = read_tasks }

function queries.get(keys)
  return { now, live_values(keys) }
end

-- One bounded stretch of keys with their values, which are false where they have expired.
function queries.scan(from, prefix, limit)
  local keys = call('ZRANGEBYLEX', KEY_ORDER, from, '(' .. prefix .. '\255', 'LIMIT', 0, limit)
  return { keys, live_values(keys) }
end

function queries.list(state, place, limit, rank, arrival, id)
  local from = '-'
  if id then from = state == 'c' and '(' .. id or '[' .. position(state, rank, arrival + 1) end
  local ids = call('ZRANGEBYLEX', list_key(state, place), from, '+', 'LIMIT', 0, limit)
  for i = 1, state == 'c' and 0 or #ids do ids[i] = member_id(ids[i]) end
  return read_tasks(ids)
end

function queries.counts(state, due_name, later_name)
  if state == 's' then
    local due = call('ZLEXCOUNT', list_key('s', ''), '-', due_bound())
    return { { due_name, later_name }, { due, call('ZCARD', list_key('s', '')) - due } }
  end
  local places, counts = call('SMEMBERS', PREFIX .. 'places:' .. state), {}
  for i, place in ipairs(places) do counts[i] = call('ZCARD', list_key(state, place)) end
  return { places, counts }
end

function queries.holders(line)
  return call('ZRANGEBYSCORE', PREFIX .. 'permits:' .. line, '(' .. digits(now), '+inf')
end

function queries.sweep(limit)
  local keys = call('ZRANGEBYSCORE', EXPIRIES, '-inf', now, 'LIMIT', 0, limit)
  delete_keys(keys)
  local permits = call('ZRANGEBYSCORE', PERMIT_EXPIRIES, '-inf', now, 'LIMIT', 0, limit)
  for _, name in ipairs(permits) do
    local cut = string.find(name, '\0', 1, true)
    set_permit(string.sub(name, cut + 1), string.sub(name, 1, cut - 1), nil)
  end
  return #keys + #permits
end

return queries[args[1]](unpack(args, 2))

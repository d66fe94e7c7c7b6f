-- The reads and the sweep. The script's first argument names the one to run.

-- ARGV[3] is there if the caller needs a master. A replica is recognised by its refusal of a write
-- that changes nothing, because a script cannot call ROLE. Other refusals do not stop a read.
if ARGV[3] then
  local reply = redis.pcall('DEL', PREFIX .. 'nothing')
  if type(reply) == 'table' and string.find(reply.err, 'READONLY', 1, true) then
    return redis.error_reply('READONLY the server is a replica, and a consumer needs the master')
  end
end

local queries = { find = read_tasks }

function queries.get(keys)
  return { now, (live_values(keys)) }
end

function queries.format()
  return { format or '2', now }
end

-- Returns the time, if commit.lua would now apply the sender's commit with this number and these changes
-- to packed claims, and would have no permit to release.
function queries.can_finish(number, changes, least_id, greatest_id)
  local is_new = not last_commit or cmsgpack.unpack(last_commit) < number
  return is_new and changed_claims(changes) and #held_by(least_id, greatest_id, 1) == 0 and now or false
end

-- Shortens `items` once the sizes of the items so far amount to `bytes`. Returns 1 if there may be
-- more items to read, and 0 if not.
local function truncate_to_bytes(items, limit, bytes, size_of)
  local count = #items
  for i = 1, count do
    if bytes <= 0 then items[i] = nil else bytes = bytes - size_of(items[i]) end
  end
  return (count == limit or #items < count) and 1 or 0
end

local function value_size(key)
  local name, field = locate(key)
  local size = name and call('HSTRLEN', BUCKET .. name, field) or 0
  return size > 0 and size or call('HSTRLEN', VALUES, key)
end

-- Reads the first of these keys, until their values amount to `bytes`.
function queries.entries(keys, bytes, limit)
  local more = truncate_to_bytes(keys, limit, bytes, value_size)
  local values, expiries = read_keys(keys)
  return { now, keys, values, expiries, more }
end

-- Returns a lower bound for the names of the buckets that can hold `key` or a greater one.
local function first_bucket(key)
  local slash = string.find(key, '/', 1, true)
  return '[' .. (slash and string.sub(key, 1, slash + NAME_BYTES) or key)
end

-- Reads the plain keys between the ZRANGEBYLEX bounds `low` and `high`, from the greatest if
-- `is_back` is 1. It also lists the first buckets of that range with their fields, and names the
-- next bucket. The client merges the two, because Lua compares strings by the server's locale.
function queries.keys(is_back, low, high, limit, bytes)
  local function range(zset, from, count)
    if is_back == 1 then return call('ZREVRANGEBYLEX', zset, high, from, 'LIMIT', 0, count) end
    return call('ZRANGEBYLEX', zset, from, high, 'LIMIT', 0, count)
  end
  local names, buckets, fields = range(BUCKETS, first_bucket(string.sub(low, 2)), limit + 1), {}, 0
  while fields < limit and #buckets < #names do
    local name = names[#buckets + 1]
    buckets[#buckets + 1] = { name, call('HKEYS', BUCKET .. name) }
    fields = fields + math.max(#buckets[#buckets][2], 1)
  end
  return { queries.entries(range(KEY_ORDER, low, limit), bytes, limit), buckets, names[#buckets + 1] or false }
end

local function row_size(id)
  return call('HSTRLEN', TASKS, id)
end

-- Reads the first of these tasks, until their rows amount to `bytes`.
function queries.tasks(ids, bytes, limit)
  local more = truncate_to_bytes(ids, limit, bytes, row_size)
  return { read_tasks(ids), more }
end

function queries.list(state, place, limit, bytes, rank, arrival)
  local from = rank and '[' .. position(state, rank, arrival + 1) or '-'
  local ids = call('ZRANGEBYLEX', list_key(state, place), from, '+', 'LIMIT', 0, limit)
  for i = 1, #ids do ids[i] = member_id(ids[i]) end
  return queries.tasks(ids, bytes, limit)
end

-- Goes on with a scan of all claims, and returns its cursor and the ids that are under `lease`.
function queries.claimed(lease, cursor, limit)
  local found, ids = call('HSCAN', CLAIMS, cursor, 'COUNT', limit), {}
  -- Packed claims come first, so that one which is unpacked during the scan is not missed.
  for _, claim in ipairs(cursor == '0' and packed_claims() or {}) do
    for _, id in ipairs(claim.lease == lease and ids_in(claim) or {}) do ids[#ids + 1] = id end
  end
  for i = 1, #found[2], 2 do
    if select(2, cmsgpack.unpack(found[2][i + 1])) == lease then ids[#ids + 1] = found[2][i] end
  end
  return { found[1], ids }
end

-- Returns some places, their counts, and the bound from which to read more places.
function queries.counts(state, from, limit, due_name, later_name)
  if state == 's' then
    local due = call('ZLEXCOUNT', list_key('s', ''), '-', due_bound())
    return { { due_name, later_name }, { due, call('ZCARD', list_key('s', '')) - due }, false }
  elseif state == 'c' and format ~= '1' then
    return { call('HKEYS', CLAIM_COUNTS), call('HVALS', CLAIM_COUNTS), false }
  end
  local places = call('ZRANGEBYLEX', PREFIX .. 'places:' .. state, from, '+', 'LIMIT', 0, limit)
  local counts = {}
  for i, place in ipairs(places) do counts[i] = call('ZCARD', list_key(state, place)) end
  return { places, counts, #places == limit and '(' .. places[limit] }
end

function queries.ready_queues(from, before, limit)
  return call('ZRANGEBYLEX', PREFIX .. 'places:r', '[' .. from, '(' .. before, 'LIMIT', 0, limit)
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

-- Deletes up to `limit` expired fields of buckets. Returns how many, and whether it has had to stop
-- early. A field that has been put again has a later expiry, which can only be read together with
-- its value. So the bytes read are limited too.
local function sweep_buckets(limit, bytes)
  local swept, reads_left = 0, 4 * limit
  while swept < limit and reads_left > 0 and bytes > 0 do
    local due = call('ZRANGEBYSCORE', BUCKET_EXPIRIES, '-inf', now, 'WITHSCORES', 'LIMIT', 0, 1)
    local entry, time = due[1], due[2]
    if not entry then break end
    local separator = string.find(entry, '\0', 1, true)
    local name, expired = string.sub(entry, 1, separator - 1), {}
    local at = call('EXISTS', BUCKET .. name) == 1 and separator or #entry
    while at < #entry and swept + #expired < limit and bytes > 0 do
      local field = string.sub(entry, at + 1, at + FIELD_BYTES)
      local stored = call('HGET', BUCKET .. name, field)
      if stored and struct.unpack('>I8', stored) <= now then expired[#expired + 1] = field end
      at, reads_left, bytes = at + FIELD_BYTES, reads_left - 1, bytes - #(stored or '')
    end
    call('ZREM', BUCKET_EXPIRIES, entry)
    if at < #entry then
      -- NX leaves alone an equal entry from a later commit, which covers the same fields.
      call('ZADD', BUCKET_EXPIRIES, 'NX', time, name .. '\0' .. string.sub(entry, at + 1))
    end
    delete_fields(name, expired)
    swept, reads_left = swept + #expired, reads_left - 1
  end
  return swept, swept < limit and (reads_left <= 0 or bytes <= 0)
end

-- Returns the numbers of keys and of permits that it has deleted, and 1 if it has stopped early.
function queries.sweep(limit, permit_limit, bytes)
  continue_when_full()
  local keys = call('ZRANGEBYSCORE', EXPIRIES, '-inf', now, 'LIMIT', 0, limit)
  delete_plain(keys)
  local permits = call('ZRANGEBYSCORE', PERMIT_EXPIRIES, '-inf', now, 'LIMIT', 0, permit_limit)
  for _, name in ipairs(permits) do
    local holder, line = split_permit(name)
    set_permits({ line }, { holder }, nil)
  end
  local fields, is_cut_short = sweep_buckets(limit - #keys, bytes)
  return { #keys + fields, #permits, is_cut_short and 1 or 0 }
end

return queries[args[1]](unpack(args, 2))

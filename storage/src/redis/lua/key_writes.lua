-- Putting and deleting keys. keys.lua says where they are stored.

local function delete_plain(keys)
  bulk('HDEL', VALUES, keys)
  bulk('ZREM', KEY_ORDER, keys)
  bulk('ZREM', EXPIRIES, keys)
end

local function delete_fields(name, fields)
  bulk('HDEL', BUCKET .. name, fields)
  if call('EXISTS', BUCKET .. name) == 0 then call('ZREM', BUCKETS, name) end
end

-- A deleted field that was put together with others stays in `bucket-expiries` until its time, when
-- the sweep finds it gone.
local function delete_keys(keys)
  local plain, buckets, put_alone = {}, {}, {}
  for i = 1, #keys do
    local name, field = locate(keys[i])
    if name then
      buckets[name] = buckets[name] or {}
      table.insert(buckets[name], field)
      put_alone[#put_alone + 1] = name .. '\0' .. field
    end
    if not name or format == MIGRATING then plain[#plain + 1] = keys[i] end
  end
  delete_plain(plain)
  bulk('ZREM', BUCKET_EXPIRIES, put_alone)
  for name, fields in pairs(buckets) do delete_fields(name, fields) end
end

-- Stores `values[first]` and those after it under `fields` in one bucket.
local function put_fields(name, fields, values, first, expires)
  local stamp, arguments = struct.pack('>I8', expires), {}
  for i = 1, #fields do
    arguments[2 * i - 1], arguments[2 * i] = fields[i], stamp .. values[first + i - 1]
  end
  bulk('HSET', BUCKET .. name, arguments)
  call('ZADD', BUCKETS, '0', name)
  if expires < NEVER then
    call('ZADD', BUCKET_EXPIRIES, digits(expires), name .. '\0' .. table.concat(fields))
  end
end

-- Stores records that the client has packed into ARGV, in groups of these sizes. A group has its
-- bucket's name, its expiry, its member of `bucket-expiries`, and then fields and stored values.
-- Lua hashes every byte of each new string, so not building those saves most of a record's cost.
-- The size is 0 if the client stores the group's fields itself (see finish.rs).
local function put_packed(group_sizes)
  local at = 3
  for _, size in ipairs(group_sizes) do
    local name, expires, expiring = unpack(ARGV, at, at + 2)
    if size > 0 then call('HSET', BUCKET .. name, unpack(ARGV, at + 3, at + 2 + 2 * size)) end
    call('ZADD', BUCKETS, '0', name)
    if tonumber(expires) < NEVER then call('ZADD', BUCKET_EXPIRIES, expires, expiring) end
    at = at + 3 + 2 * size
  end
end

local function put_plain(keys, ttls, values, rows)
  local fields, order, expiring, lasting = {}, {}, {}, {}
  for i, row in ipairs(rows) do
    local key = keys[row]
    fields[2 * i - 1], fields[2 * i] = key, values[row]
    order[2 * i - 1], order[2 * i] = '0', key
    if now + ttls[row] < NEVER then
      expiring[#expiring + 1], expiring[#expiring + 2] = digits(now + ttls[row]), key
    else
      lasting[#lasting + 1] = key
    end
  end
  -- HSET returns how many of the keys are new.
  local added = bulk('HSET', VALUES, fields)
  if added ~= 0 then bulk('ZADD', KEY_ORDER, order) end
  bulk('ZADD', EXPIRIES, expiring)
  if added ~= #rows then bulk('ZREM', EXPIRIES, lasting) end
end

-- Consecutive keys with the same bucket and time to live are stored together.
local function put_keys(keys, ttls, values)
  local plain, row, sub = {}, 1, string.sub
  while keys[row] do
    local name, field = locate(keys[row])
    local ttl, fields, count = ttls[row], { field }, 1
    while name and ttls[row + count] == ttl and count < 1000 do
      local key = keys[row + count]
      field = sub(key, -FIELD_BYTES)
      if sub(key, 1, -FIELD_BYTES - 1) ~= name or not string.find(field, '^%x%x%-7') then break end
      count = count + 1
      fields[count] = field
    end
    if name then
      put_fields(name, fields, values, row, math.min(now + ttl, NEVER))
      if format == MIGRATING then delete_plain({ unpack(keys, row, row + count - 1) }) end
    else
      plain[#plain + 1] = row
    end
    row = row + count
  end
  if #plain > 0 then put_plain(keys, ttls, values, plain) end
end

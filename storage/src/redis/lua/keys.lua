-- Where the keys of the Storage trait are stored, and reading them.
--
-- Nearly all keys are records, which are named by a word, a slash and a version 7 UUID. Such a UUID
-- starts with a time, so the records of tasks that were enqueued within about a quarter of a second
-- share a prefix. They are stored in one hash, a bucket. The sorted sets for order and expiry then
-- need a member only for each bucket, and not for each record. All other keys are "plain".

local VALUES, KEY_ORDER, EXPIRIES = PREFIX .. 'values', PREFIX .. 'keys', PREFIX .. 'expiries'
local BUCKET, BUCKETS = PREFIX .. 'bucket:', PREFIX .. 'buckets'
local BUCKET_EXPIRIES = PREFIX .. 'bucket-expiries'
-- A bucket's name ends with this many bytes of the UUID, and its fields are the other bytes.
local NAME_BYTES, FIELD_BYTES = 11, 25

-- Whether `name` is a bucket's, if `field` follows it. Only the UUID's version is checked.
local function is_bucketed(name, field)
  return format ~= '1' and string.find(field, '^%x%x%-7') and string.find(name, '/', 1, true) == #name - NAME_BYTES
end

-- Returns a key's bucket and field, or nothing if the key is plain.
local function locate(key)
  if #key <= NAME_BYTES + FIELD_BYTES then return end
  local name, field = string.sub(key, 1, -FIELD_BYTES - 1), string.sub(key, -FIELD_BYTES)
  if is_bucketed(name, field) then return name, field end
end

local function expiry_times(zset, members)
  local times = bulk('ZMSCORE', zset, members)
  for i = 1, #members do times[i] = tonumber(times[i]) or NEVER end
  return times
end

-- Returns the values of keys, with false for an absent one, and their expiries.
local function read_keys(keys)
  local values, expiries, plain, positions = {}, {}, {}, {}
  for i = 1, #keys do
    local name, field = locate(keys[i])
    local stored = name and call('HGET', BUCKET .. name, field)
    values[i], expiries[i] = false, NEVER
    if stored then
      values[i], expiries[i] = string.sub(stored, 9), struct.unpack('>I8', stored)
    elseif not name or format == MIGRATING then
      plain[#plain + 1], positions[#plain + 1] = keys[i], i
    end
  end
  local plain_values, plain_expiries = bulk('HMGET', VALUES, plain), expiry_times(EXPIRIES, plain)
  for i = 1, #plain do
    values[positions[i]], expiries[positions[i]] = plain_values[i], plain_expiries[i]
  end
  return values, expiries
end

-- Returns the values of keys, with false for one that is absent or has expired, and their expiries.
local function live_values(keys)
  local values, expiries = read_keys(keys)
  for i = 1, #keys do
    if expiries[i] <= now then values[i] = false end
  end
  return values, expiries
end

-- One step of the migration from format 1 to format 2. It looks at the plain keys after `after`, and
-- moves those that belong in a bucket. Returns the last key that it looked at, or false at the end,
-- how many keys it looked at, and how many plain keys there are.
--
-- From the first step on, programs that know only format 1 are refused. The other scripts look for
-- a key in both places until the last step, so they can run between the steps.

local after, limit, bytes = unpack(args)
if not format or format == '2' then return { false, 0, 0 } end
continue_when_full()

if format == '1' then
  for _, lease in ipairs(call('ZRANGE', PREFIX .. 'places:c', 0, -1)) do
    call('HSET', CLAIM_COUNTS, lease, call('ZCARD', list_key('c', lease)))
    call('UNLINK', list_key('c', lease))
  end
  call('DEL', PREFIX .. 'places:c')
  call('SET', FORMAT, MIGRATING)
  format = MIGRATING
end

local total = call('ZCARD', KEY_ORDER)
local keys = call('ZRANGEBYLEX', KEY_ORDER, '(' .. after, '+', 'LIMIT', 0, limit)
if #keys == 0 then
  call('SET', FORMAT, '2')
  return { false, 0, total }
end

-- The keys are gathered by bucket and expiry, as a commit would have put them.
local expiries, groups, count = expiry_times(EXPIRIES, keys), {}, 0
while count < #keys and bytes > 0 do
  count = count + 1
  local name, field = locate(keys[count])
  local value = name and call('HGET', VALUES, keys[count])
  if value then
    local label = name .. digits(expiries[count])
    groups[label] = groups[label] or { name = name, expires = expiries[count], fields = {}, values = {} }
    table.insert(groups[label].fields, field)
    table.insert(groups[label].values, value)
    bytes = bytes - #value
  end
end

for _, group in pairs(groups) do
  put_fields(group.name, group.fields, group.values, 1, group.expires)
  local stamp, moved = struct.pack('>I8', group.expires), {}
  for i, copy in ipairs(bulk('HMGET', BUCKET .. group.name, group.fields)) do
    moved[i] = group.name .. group.fields[i]
    if copy ~= stamp .. group.values[i] then
      delete_fields(group.name, group.fields)
      return redis.error_reply('the copy of the key ' .. moved[i] .. ' differs from the original')
    end
  end
  delete_plain(moved)
end
return { keys[count], count, total }

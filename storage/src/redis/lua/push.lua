-- The fast path for a commit that only pushes ready tasks into one queue, as most enqueues do. The
-- client has already packed each row except for its first two fields, arrival and due time. This
-- file is appended to start.lua, without common.lua.

local number, answer_ttl, queue, ids, priorities, sizes, row_suffixes = unpack(args)

local repeated = first_answer(number, answer_ttl)
if repeated then return repeated end

local arrival = call('INCRBY', PREFIX .. 'arrivals', #ids) - #ids
if not format then call('SET', FORMAT, '2') end

-- A single task needs no look-up first, because HSETNX stores it only if its id is new.
local pack, UINT64, is_single = struct.pack, 0xcf, #ids == 1
local stored, rows, members, count = is_single and {} or bulk('HMGET', TASKS, ids), {}, {}, 0
for i = 1, #ids do
  if not stored[i] then
    local id = ids[i]
    rows[count + 1] = id
    rows[count + 2] = pack('>BI8BI8c0', UINT64, arrival + i, UINT64, now, row_suffixes[i])
    -- This must match `member` in lists.lua.
    members[count + 1] = '0'
    members[count + 2] = pack('>I8I8I4c0', 2147483648 - priorities[i], arrival + i, sizes[i], id)
    count = count + 2
  end
end
if count > 0 and bulk(is_single and 'HSETNX' or 'HSET', TASKS, rows) ~= 0 then
  bulk('ZADD', PREFIX .. 'list:r' .. queue, members)
  call('ZADD', PREFIX .. 'places:r', '0', queue)
  announce('work')
end

-- In MessagePack, this byte is an empty list: no guard has failed.
local answer = '\144'
call('SET', ANSWER, cmsgpack.pack(number, answer), 'EX', answer_ttl)
return answer

-- The fast path for a commit that only pushes ready tasks into one queue, as most enqueues do. The
-- client has already packed each row except for its first two fields, arrival and due time. This
-- file is appended to start.lua, without common.lua.

local sender, number, answer_ttl, queue, ids, priorities, sizes, row_suffixes = unpack(args)

local answer_key = PREFIX .. 'answer:' .. sender
local repeated = first_answer(answer_key, number, answer_ttl)
if repeated then return repeated end

local arrival = call('INCRBY', PREFIX .. 'arrivals', #ids) - #ids
if not format then call('SET', PREFIX .. 'format', ARGV[1]) end

local pack, UINT64 = struct.pack, 0xcf
local stored, rows, members, count = bulk('HMGET', TASKS, ids), {}, {}, 0
for i = 1, #ids do
  if not stored[i] then
    local id = ids[i]
    rows[count + 1] = id
    rows[count + 2] = pack('>BI8BI8c0', UINT64, arrival + i, UINT64, now, row_suffixes[i])
    -- This must match `member` in common.lua.
    members[count + 1] = '0'
    members[count + 2] = pack('>I8I8I4c0', 2147483648 - priorities[i], arrival + i, sizes[i], id)
    count = count + 2
  end
end
if count > 0 then
  bulk('HSET', TASKS, rows)
  bulk('ZADD', PREFIX .. 'list:r' .. queue, members)
  call('ZADD', PREFIX .. 'places:r', '0', queue)
  announce('work')
end

local answer = cmsgpack.pack({})
call('SET', answer_key, cmsgpack.pack(number, answer), 'EX', answer_ttl)
return answer

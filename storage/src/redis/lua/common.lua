-- The names and the helpers that every script needs, except push.lua.

local NEVER, CLAIMS = 9007199254740991, PREFIX .. 'claims'
local CLAIM_COUNTS = PREFIX .. 'claim-counts'
local PACKED_MEMBERS, PACKED_MARKS = PREFIX .. 'packed-members', PREFIX .. 'packed-marks'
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

-- Returns the arguments of a ZADD that gives all these members one score.
local function with_score(score, members)
  local arguments = {}
  for i = 1, #members do arguments[2 * i - 1], arguments[2 * i] = score, members[i] end
  return arguments
end

local function list_key(state, place)
  return PREFIX .. 'list:' .. state .. place
end

-- `member` in lists.lua describes the members of a list.
local function member_id(name) return string.sub(name, 21) end

local function forget_if_empty(state, place)
  if call('EXISTS', list_key(state, place)) == 0 then
    call('ZREM', PREFIX .. 'places:' .. state, place)
  end
end

local function store_claims(ids, token, lease)
  local claim, fields = cmsgpack.pack(token, lease), {}
  for i = 1, #ids do fields[2 * i - 1], fields[2 * i] = ids[i], claim end
  bulk('HSET', CLAIMS, fields)
end

local function add_to_claim_count(lease, amount)
  if call('HINCRBY', CLAIM_COUNTS, lease, amount) <= 0 then call('HDEL', CLAIM_COUNTS, lease) end
end

-- Notes that these tasks have come under a lease (`sign` is 1) or have left it (-1).
local function count_claims(lease, ids, sign)
  if format ~= '1' then
    add_to_claim_count(lease, sign * #ids)
  elseif sign > 0 then
    bulk('ZADD', list_key('c', lease), with_score('0', ids))
    call('ZADD', PREFIX .. 'places:c', '0', lease)
  else
    bulk('ZREM', list_key('c', lease), ids)
    forget_if_empty('c', lease)
  end
end

-- Stores the small part of a packed claim (see packed.lua).
local function store_marks(claim)
  local stored = cmsgpack.pack(claim.time, claim.lease, claim.least, claim.greatest, claim.marks)
  call('HSET', PACKED_MARKS, claim.field, stored)
end

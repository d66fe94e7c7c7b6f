-- Packed claims.
--
-- A large claim gets no field in `claims` for each task. The list members that it has taken are
-- stored as one string, with a string of marks that has a 1 for each task that is still claimed.
-- Only the client that made the claim can finish its tasks in this form (see packed.rs). Any other
-- commit that looks up one of them first unpacks the claim into `claims`.
local STILL_CLAIMED = string.byte('1')

local function decode_claim(field, stored)
  local claim = { field = field }
  claim.time, claim.lease, claim.least, claim.greatest, claim.marks = cmsgpack.unpack(stored)
  return claim
end

local function drop_packed_claim(claim)
  call('HDEL', PACKED_MARKS, claim.field)
  call('HDEL', PACKED_MEMBERS, claim.field)
end

local function packed_claims()
  local all, claims = call('HGETALL', PACKED_MARKS), {}
  for i = 1, #all, 2 do claims[#claims + 1] = decode_claim(all[i], all[i + 1]) end
  return claims
end

local function ids_in(claim)
  local ids = {}
  for i, name in ipairs(cmsgpack.unpack(call('HGET', PACKED_MEMBERS, claim.field))) do
    if string.byte(claim.marks, i) == STILL_CLAIMED then ids[#ids + 1] = member_id(name) end
  end
  return ids
end

-- Returns the packed claims that may hold some of these tasks. `rows` has the stored row of each
-- task that is not in `claims`. Such a task is in a packed claim if it is missing from its list.
local function packed_claims_of(ids, rows)
  if #ids == 0 or call('EXISTS', PACKED_MARKS) == 0 then return {} end
  local arrivals, found = {}, {}
  for i = 1, #ids do
    local row = rows[i] and { cmsgpack.unpack(rows[i]) }
    if row and row[STATE] == 'r' and not call('ZSCORE', list_key('r', row[PLACE]), member(ids[i], row)) then
      arrivals[#arrivals + 1] = row[ARRIVAL]
    end
  end
  for _, claim in ipairs(#arrivals > 0 and packed_claims() or {}) do
    for _, arrival in ipairs(arrivals) do
      if claim.least <= arrival and arrival <= claim.greatest then
        found[#found + 1] = claim
        break
      end
    end
  end
  return found
end

local function unpack_claim(claim)
  store_claims(ids_in(claim), tonumber(claim.field), claim.lease)
  drop_packed_claim(claim)
  -- This aborts the transactions that are about to finish packed tasks (see finish.rs).
  call('SET', PREFIX .. 'unpacking', '')
  call('DEL', PREFIX .. 'unpacking')
end

-- A row and a claim for each id, with false where there is none.
local function read_tasks(ids)
  local rows, claims = bulk('HMGET', TASKS, ids), bulk('HMGET', CLAIMS, ids)
  local other_rows, packed = {}, {}
  for i = 1, #ids do other_rows[i] = not claims[i] and rows[i] end
  for _, claim in ipairs(packed_claims_of(ids, other_rows)) do
    local value = cmsgpack.pack(tonumber(claim.field), claim.lease)
    for _, id in ipairs(ids_in(claim)) do packed[id] = value end
  end
  for i = 1, #ids do claims[i] = claims[i] or packed[ids[i]] or false end
  return { rows, claims, ids }
end

-- `bounds` has the first and the last position of each of some ranges. Returns `marks` with those
-- ranges set to 0, or nil if a task in one of them is no longer claimed.
local function without(marks, bounds)
  local pieces, done = {}, 0
  for i = 1, #bounds, 2 do
    local first, last = bounds[i], bounds[i + 1]
    if string.sub(marks, first, last) ~= string.rep('1', last - first + 1) then return nil end
    pieces[i], pieces[i + 1] = string.sub(marks, done + 1, first - 1), string.rep('0', last - first + 1)
    done = last
  end
  return table.concat(pieces) .. string.sub(marks, done + 1)
end

-- Each change has a claim's token and time, the bounds of the tasks that leave it, and their number.
-- Returns the claims with their new marks, or nil if one of them is not as the client believes.
local function changed_claims(changes)
  local claims = {}
  for i, change in ipairs(changes) do
    local field = digits(change[1])
    local stored = call('HGET', PACKED_MARKS, field)
    local claim = stored and decode_claim(field, stored)
    if not claim or claim.time ~= change[2] then return nil end
    claim.marks, claim.leaving, claims[i] = without(claim.marks, change[3]), change[4], claim
    if not claim.marks then return nil end
  end
  return claims
end

local function store_changed_claims(claims)
  for _, claim in ipairs(claims) do
    if string.find(claim.marks, '1', 1, true) then store_marks(claim) else drop_packed_claim(claim) end
    add_to_claim_count(claim.lease, -claim.leaving)
  end
end

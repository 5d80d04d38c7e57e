-- A name's queue of claims. storage.lua says where it is stored.
--
-- The claims form a doubly linked list, so no step depends on the queue's length. Times are in
-- milliseconds. The names below are stored, so clients of every version must share them.
--
--   claim  id, mode, label
--          ticket         its token
--          client         its client's id, or CANNOT_PUBLISH
--          expiry         when its lease ends
--          granted        when it was granted, if it was
--          revoked        true if it was revoked
--          in_ledger      true if its client keeps the ledger, which one of format 1 does not
--          follows        true if its client was told that it is directly behind a claim of its own
--          ahead, behind  its neighbours' ids
--   state  first, last    the ids at the ends of the list
--          waiter         the id of the first claim that is not granted
--          holders        how many claims are granted
--          due            no holder expires before this time
--          held           no holder expires after this time, so the lock key expires then
--          promised       no claim that `follows` expires after this time
--          kept           no claim expires after this time, so a sweep deletes the queue then
--          slots          the mode of the latest semaphore claim
--          mute           true if a client that cannot publish has had a claim here

local CANNOT_PUBLISH = '-'

local function expired(claim)
  return now > claim.expiry
end

-- The claim with this id. It is read from Redis once, and is false if there is none.
local function get(queue, id)
  if id and queue.claims[id] == nil then
    local packed = call('HGET', queue.key, id)
    queue.claims[id] = packed and cmsgpack.unpack(packed)
  end
  return id and queue.claims[id]
end

-- The claim behind this one, if their client may grant it without asking, when it releases this one.
local function successor(queue, claim)
  local behind = get(queue, claim.behind)
  return behind and behind.follows and behind.client == claim.client and behind
end

-- Iterates from the front. The loop may remove the claim that it is at.
local function claims(queue)
  local id = queue.state.first
  return function()
    local claim = get(queue, id)
    id = claim and claim.behind
    return claim or nil
  end
end

-- Notes that a claim has changed, and widens the bounds in `state` to cover it.
local function put(queue, claim)
  local state = queue.state
  queue.claims[claim.id], queue.dirty[claim.id], queue.changed = claim, true, true
  state.kept = math.max(state.kept, claim.expiry)
  if claim.follows then state.promised = math.max(state.promised or 0, claim.expiry) end
  if claim.granted and state.holders == 1 then
    state.due, state.held = claim.expiry, claim.expiry
  elseif claim.granted then
    state.due, state.held = math.min(state.due, claim.expiry), math.max(state.held, claim.expiry)
  end
end

-- Makes two claims neighbours. Nil stands for an end of the list.
local function link(queue, ahead, behind)
  if ahead then
    get(queue, ahead).behind, queue.dirty[ahead] = behind, true
  else
    queue.state.first = behind
  end
  if behind then
    get(queue, behind).ahead, queue.dirty[behind] = ahead, true
  else
    queue.state.last = ahead
  end
end

local function append(queue, claim)
  local state = queue.state
  put(queue, claim)
  link(queue, state.last, claim.id)
  state.last, state.waiter = claim.id, state.waiter or claim.id
  if tonumber(claim.mode) then state.slots = claim.mode end
  if claim.client == CANNOT_PUBLISH then state.mute = true end
end

local function remove(queue, claim)
  local state = queue.state
  link(queue, claim.ahead, claim.behind)
  if claim.granted then state.holders = state.holders - 1 end
  if state.waiter == claim.id then state.waiter = claim.behind end
  queue.claims[claim.id], queue.dirty[claim.id], queue.changed = false, true, true
end

local function grant_first_waiter(queue, moment)
  local state = queue.state
  local claim = get(queue, state.waiter)
  claim.granted, state.waiter, state.holders = moment, claim.behind, state.holders + 1
  put(queue, claim)
end


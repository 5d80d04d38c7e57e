-- How a queue moves: expiry, revocation and the admission rule.

-- The claims whose clients should be told of a change: each one's client id, by its own id.
local to_wake = {}

-- Sends each client one message: the ids of its claims, end to end.
local function publish_wake_ups(channels)
  local messages = {}
  for id, client in pairs(to_wake) do
    messages[client] = messages[client] or {}
    table.insert(messages[client], id)
  end
  messages[CANNOT_PUBLISH] = nil
  for client, ids in pairs(messages) do
    -- It is only a hint, so a missing right must not fail the script.
    redis.pcall('PUBLISH', channels .. client, table.concat(ids))
  end
end

local function revoke(queue, claim)
  if claim.revoked then return end
  claim.revoked, to_wake[claim.id] = true, claim.client
  put(queue, claim)
end

-- The claim with this id. One that has expired is deleted, so that nothing can revive it.
local function find(queue, id)
  local claim = get(queue, id)
  if claim and expired(claim) then return remove(queue, claim) end
  return claim
end

-- Deletes the holders whose leases have ended.
local function expire_holders(queue)
  local state = queue.state
  if state.holders == 0 or (queue.locked and now <= state.due) then return end
  state.due, state.held, queue.changed = math.huge, 0, true
  for claim in claims(queue) do
    if not claim.granted then break end
    if expired(claim) then
      remove(queue, claim)
    else
      state.due, state.held = math.min(state.due, claim.expiry), math.max(state.held, claim.expiry)
      -- Another library has the lock key. If that key is merely missing, `save` puts it back.
      -- The successors are revoked too, since one of them may have been handed the lock.
      while queue.foreign and claim do
        revoke(queue, claim)
        claim = successor(queue, claim)
      end
    end
  end
end

-- An expired waiter is deleted when it reaches the front, which can take long. So that they do not
-- pile up, each claim that joins also checks three others at random.
local function expire_some_waiters(queue)
  for _, id in ipairs(call('HRANDFIELD', queue.key, 3)) do
    if id ~= 'state' then find(queue, id) end
  end
end

-- Whether `mode` can be granted beside the holders. It must agree with `Mode::granted` in lock-core.
local function admits(queue, mode)
  local state = queue.state
  if queue.foreign then return false end
  if state.holders == 0 then return true end
  local capacity = mode == 'shared' and math.huge or tonumber(mode) or 1
  return state.holders < capacity and get(queue, state.first).mode == mode
end

-- Grants as many waiters from the front as the holders admit.
local function grant_waiters(queue)
  while queue.state.waiter do
    local claim = find(queue, queue.state.waiter)
    if claim then
      if not admits(queue, claim.mode) then return end
      grant_first_waiter(queue, now)
      to_wake[claim.id] = claim.client
    end
  end
end

-- The number of slots that a live claim has, if it contradicts `mode`.
local function mismatch(queue, mode)
  local slots = queue.state.slots
  if not slots or slots == mode or not tonumber(mode) then return end
  for claim in claims(queue) do
    if claim.mode == slots and not expired(claim) then return tonumber(slots) end
  end
end

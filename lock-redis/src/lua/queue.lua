-- How a name's queue is stored.
--
-- A claim that is alone lives in the lock key. With a second one both move to the queue key, and
-- the lock key says QUEUED for as long as any of them is granted. The queue key is a hash: a list
-- of claims that is linked both ways, so that no step depends on its length, and one `state`.
--
--   claim  id, mode, ticket, client, label, expiry, granted, revoked, ahead, behind
--   state  first, last   the ends of the list
--          waiter        the first claim that is not granted
--          holders       how many are granted
--          due           no holder expires before this
--          held, kept    no holder, and no claim at all, expires after this
--          slots         the mode of the latest semaphore claim
--          mute          a client that cannot publish has had a claim here

local QUEUED = 'fencelock queue'
local ALONE = '^(%x+) (%w+) fencelock (%d+) (%d+) (%S+) (.*)$'
local MUTE = '-'

local function expired(claim)
  return now > claim.expiry
end

local function get(queue, id)
  if id and queue.claims[id] == nil then
    local packed = call('HGET', queue.key, id)
    queue.claims[id] = packed and cmsgpack.unpack(packed)
  end
  return id and queue.claims[id]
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
  if claim.client == MUTE then state.mute = true end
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

-- `locked` is whether the lock key is this queue's, and `foreign` whether it is someone else's.
local function load(lock_key, queue_key)
  local packed = call('HGET', queue_key, 'state')
  -- A key of another type gives an error, which counts as a foreign value.
  local value = redis.pcall('GET', lock_key)
  local queue = { lock_key = lock_key, key = queue_key, claims = {}, dirty = {} }
  queue.state = packed and cmsgpack.unpack(packed) or { holders = 0, kept = 0 }
  if packed then
    queue.locked = value == QUEUED
  elseif type(value) == 'string' then
    local id, mode, ticket, granted, client, label = string.match(value, ALONE)
    if id then
      local expiry = call('PEXPIRETIME', lock_key)
      append(queue, {
        id = id, mode = mode, ticket = tonumber(ticket), client = client, label = label, expiry = expiry,
      })
      grant_first_waiter(queue, tonumber(granted))
      queue.locked, queue.changed = true, false
    end
  end
  queue.foreign = value and not queue.locked
  return queue
end

local function save(queue)
  if not queue.changed then return end
  local state = queue.state
  if state.first then
    call('HSET', queue.key, 'state', cmsgpack.pack(state))
    for id in pairs(queue.dirty) do
      local claim = queue.claims[id]
      if claim then call('HSET', queue.key, id, cmsgpack.pack(claim)) else call('HDEL', queue.key, id) end
    end
    call('PEXPIREAT', queue.key, digits(state.kept))
  else
    call('DEL', queue.key)
  end
  if state.holders > 0 and not queue.foreign then
    call('SET', queue.lock_key, QUEUED, 'PXAT', digits(state.held))
  elseif queue.locked then
    call('DEL', queue.lock_key)
  end
end

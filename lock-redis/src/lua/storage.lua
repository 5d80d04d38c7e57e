-- Reads and writes a name's queue. It is stored in up to three places:
--
--   the lock key   has a TTL, and keeps other libraries out. The first claim on a free name is stored
--                  in it, as a string that LONE_CLAIM matches. Otherwise it holds QUEUED while any claim is granted.
--   the queue key  is a hash with no TTL. When a second claim joins, the name's claims move here, until
--                  the queue is empty. Each claim, by its id, and the field `state` is a MessagePack map.
--   the ledger     says until when the name is held, and by whom, in case the other keys are evicted or deleted.

local QUEUED = 'fencelock queue'
local LONE_CLAIM = '^(%x+) (%w+) fencelock (%d+) (%d+) (%S+) (.*)$'

-- Makes the claim in `text` the holder of an empty queue. It returns nil if `text` is no claim.
local function add_holder(queue, text, expiry)
  local id, mode, token, granted, client, label = string.match(text, LONE_CLAIM)
  if not id then return nil end
  local claim = { id = id, mode = mode, ticket = tonumber(token), client = client, label = label, expiry = expiry }
  append(queue, claim)
  grant_first_waiter(queue, tonumber(granted))
  return claim
end

-- Reads a name's queue. Changes to it stay in memory until `save`.
-- `locked` says that the lock key belongs to this queue, and `foreign` that it belongs to someone else.
local function load(lock_key, queue_key)
  local packed = call('HGET', queue_key, 'state')
  -- A key of another type gives an error, which counts as a foreign value.
  local value = redis.pcall('GET', lock_key)
  local entry = call('HGET', ledger, lock_key)
  local keep_until, held_until, holder = string.match(entry or '', '^(%d+) (%d+) (.*)$')
  local queue = { lock_key = lock_key, key = queue_key, claims = {}, dirty = {} }
  queue.state = packed and cmsgpack.unpack(packed) or { holders = 0, kept = 0 }
  if packed then
    queue.locked = value == QUEUED
  elseif holder and now <= tonumber(held_until) then
    -- While a Cluster slot migrates, a holder renews only its lock key.
    local renewed_until = value == holder and now + call('PTTL', lock_key) or 0
    add_holder(queue, holder, math.max(held_until, renewed_until)).in_ledger = true
    queue.locked = value == holder or value == QUEUED
  elseif type(value) == 'string' then
    queue.locked = add_holder(queue, value, now + call('PTTL', lock_key)) ~= nil
  end
  queue.foreign = value and not queue.locked
  -- An entry that has expired is to be deleted or brought up to date.
  queue.changed = entry and now > (tonumber(keep_until) or 0)
  return queue
end

-- Until when others must stay out. The holder's client may have handed the lock to its successors.
local function held_until(queue)
  local state = queue.state
  return digits(successor(queue, get(queue, state.first)) and math.max(state.held, state.promised) or state.held)
end

local function ledger_entry(queue)
  local state, first = queue.state, get(queue, queue.state.first)
  -- A client of format 1 does not clear the ledger when it releases, so its hold is not entered.
  if not (first.granted and first.in_ledger) then return digits(state.kept) .. ' 0 ' end
  -- Where one claim cannot stand for all holders, a claim that nobody can renew or withdraw does. That
  -- includes a holder whose client may already have handed the lock to the next claim.
  local holder = state.holders == 1 and not first.revoked and not successor(queue, first) and first
    or { id = 0, mode = 'exclusive', client = CANNOT_PUBLISH, label = 'holders whose queue was deleted' }
  return table.concat({
    digits(state.kept), held_until(queue),
    holder.id, holder.mode, 'fencelock', digits(first.ticket), digits(first.granted), holder.client, holder.label,
  }, ' ')
end

local function save(queue)
  if not queue.changed then return end
  local state = queue.state
  if state.first then
    call('HSET', ledger, queue.lock_key, ledger_entry(queue))
    call('HSET', queue.key, 'state', cmsgpack.pack(state))
    for id in pairs(queue.dirty) do
      local claim = queue.claims[id]
      if claim then call('HSET', queue.key, id, cmsgpack.pack(claim)) else call('HDEL', queue.key, id) end
    end
    -- A client of format 1 gives the key a TTL, which would let Redis evict it.
    call('PERSIST', queue.key)
  else
    call('HDEL', ledger, queue.lock_key)
    call('DEL', queue.key)
  end
  if state.holders > 0 and not queue.foreign then
    call('SET', queue.lock_key, QUEUED, 'PXAT', held_until(queue))
  elseif queue.locked then
    call('DEL', queue.lock_key)
  end
end


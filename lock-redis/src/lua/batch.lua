-- Carries out a batch of operations, in order, with one answer each.
--
-- KEYS  each operation's lock key, then each one's queue key, the ticket key, and the marker
--       (not in Cluster, where it has another slot)
-- ARGV  the values named below, then each operation's claim as "<id> <mode>"
--
-- The two usual answers are bare numbers: a ticket for "held, with a whole lease", and 0 for
-- "withdrawn". The others are { word, number, number }.

local kinds, lease, client, label, channels = unpack(ARGV, 1, 5)
-- The verdict of recovery.lua, and whether it was given for this very batch.
local history, marker, resume, unfit, fresh = unpack(ARGV, 6, 10)
local HEADER, count = 10, #kinds
local ticket_key, marker_key = KEYS[2 * count + 1], KEYS[2 * count + 2]
local JOIN, TRY, RENEW, WITHDRAW = string.byte('jtrw', 1, 4)
local WITHDRAWN, POLL = 0, -1

local any_queue = call('EXISTS', unpack(KEYS, count + 1, 2 * count)) > 0

local function verdict_holds()
  local info = call('INFO', 'replication')
  if not string.find(info, 'role:master', 1, true) then return false end
  if not string.find(info, 'master_replid:' .. history, 1, true) then return false end
  if marker_key then return call('GET', marker_key) == marker end
  -- A slot with no ticket key is new or was flushed, and only the marker can tell which.
  return fresh == '1' or call('EXISTS', ticket_key) == 1
end

-- Releases that nobody waits for grant nothing, so they are spared the check.
if history ~= '' and (any_queue or string.find(kinds, '[^w]')) and not verdict_holds() then
  return redis.error_reply('STALE the server has changed since it was last examined')
end

local expiry = now + lease
local expiry_text = digits(expiry)
local paused = now < tonumber(resume) and { 'paused', resume - now, 0 }
local refusal = (unfit == '1' and { 'unfit', 0, 0 }) or paused or (memory_full and { 'full', 0, 0 })

-- Tickets follow the clock, so they go on rising if the ticket key is lost. They need only differ
-- within a name, so all claims that are alone share the batch's first.
local first_ticket, last_ticket, alone_suffix
local function draw_first_ticket()
  first_ticket = math.max((tonumber(call('GET', ticket_key)) or 0) + 1, micros)
  last_ticket = first_ticket
  alone_suffix = string.format(' fencelock %.0f %.0f %s ', first_ticket, now, client) .. label
end

local released = {}
local function delete_released()
  if released[1] then
    call('DEL', unpack(released))
    released = {}
  end
end

-- The short way, for a name with no queue. It gives no answer if another claim is involved.
local function apply_alone(kind, lock_key, value, claim)
  if value then
    if string.find(value, claim, 1, true) ~= 1 then return end
    if kind == WITHDRAW then
      released[#released + 1] = lock_key
      return WITHDRAWN
    elseif kind == RENEW then
      call('PEXPIREAT', lock_key, expiry_text)
      return tonumber(string.match(value, ' fencelock (%d+)'))
    end
  elseif (kind == JOIN or kind == TRY) and not refusal then
    if not first_ticket then draw_first_ticket() end
    return call('SET', lock_key, claim .. alone_suffix, 'NX', 'PXAT', expiry_text) and first_ticket
  end
end

local function describe(queue, claim)
  woken[claim.id] = nil
  if claim.revoked then return { 'revoked', 0, 0 } end
  if claim.granted then return { 'held', claim.ticket, claim.expiry - now } end
  if paused then return paused end
  if queue.foreign or queue.state.mute then return { 'waiting', POLL, claim.expiry - now } end
  -- An expiry publishes nothing, and the claim ahead may be a holder by the time of its own.
  local ahead = get(queue, claim.ahead)
  while expired(ahead) do
    remove(queue, ahead)
    ahead = get(queue, claim.ahead)
  end
  return { 'waiting', math.min(queue.state.due, ahead.expiry) + 1 - now, claim.expiry - now }
end

local function join(queue, kind, id, mode)
  if refusal then return refusal end
  local slots = mismatch(queue, mode)
  if slots then return { 'mismatch', slots, 0 } end
  if kind == TRY and (queue.state.waiter or not admits(queue, mode)) then return { 'busy', 0, 0 } end
  if queue.state.waiter then expire_some_waiters(queue) end
  if not first_ticket then draw_first_ticket() end
  last_ticket = last_ticket + 1
  local claim = { id = id, mode = mode, ticket = last_ticket, client = client, label = label, expiry = expiry }
  append(queue, claim)
  advance(queue)
  return describe(queue, claim)
end

local queues = {}
local function apply_queued(kind, lock_key, queue_key, id, mode)
  local queue = queues[lock_key]
  if not queue then
    delete_released()
    queue = load(lock_key, queue_key)
    expire_holders(queue)
    queues[lock_key] = queue
  end
  local claim = find(queue, id)
  if claim and kind == WITHDRAW then
    remove(queue, claim)
    woken[id] = nil
  elseif claim and kind == RENEW and not claim.revoked then
    claim.expiry = expiry
    put(queue, claim)
  end
  if not paused then advance(queue) end
  if not claim then
    return (kind == JOIN or kind == TRY) and join(queue, kind, id, mode) or { 'gone', 0, 0 }
  end
  return kind == WITHDRAW and not claim.revoked and WITHDRAWN or describe(queue, claim)
end

local values = call('MGET', unpack(KEYS, 1, count))
local answers, seen = {}, {}
for i = 1, count do
  local kind, lock_key, queue_key, claim = string.byte(kinds, i), KEYS[i], KEYS[count + i], ARGV[HEADER + i]
  local answer
  -- `values` is out of date for a name that came earlier in the batch.
  if not seen[lock_key] and not (any_queue and call('EXISTS', queue_key) == 1) then
    answer = apply_alone(kind, lock_key, values[i], claim)
  end
  if not answer then
    local ok, result = pcall(apply_queued, kind, lock_key, queue_key, string.match(claim, '(%x+) (%w+)'))
    -- A damaged queue fails its own name and no other.
    answer = ok and result or redis.error_reply('DAMAGED ' .. tostring(type(result) == 'table' and result.err or result))
  end
  answers[i], seen[lock_key] = answer, true
end

if last_ticket then call('SET', ticket_key, digits(last_ticket)) end
delete_released()
for _, queue in pairs(queues) do save(queue) end
if client ~= MUTE then publish(channels) end
return answers

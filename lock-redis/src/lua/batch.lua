-- The rest of a batch: the operations that alone.lua has left, in order, through their queues.

local JOIN, TRY, RENEW, WITHDRAW = string.byte('jtrw', 1, 4)
local POLL, stored_ticket = -1, last_ticket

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
  last_ticket = last_ticket + 1
  local claim = { id = id, mode = mode, ticket = last_ticket, client = client, label = label, expiry = expiry }
  append(queue, claim)
  advance(queue)
  return describe(queue, claim)
end

local queues = {}
local function apply(kind, lock_key, queue_key, id, mode)
  local queue = queues[lock_key]
  if not queue then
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

for i = 1, count do
  if not answers[i] then
    local id, mode = string.match(ARGV[HEADER + i], '(%x+) (%w+)')
    local ok, result = pcall(apply, string.byte(kinds, i), KEYS[i], KEYS[count + i], id, mode)
    -- A damaged queue fails its own name and no other.
    answers[i] = ok and result or redis.error_reply('DAMAGED ' .. tostring(type(result) == 'table' and result.err or result))
  end
end

if last_ticket > stored_ticket then call('SET', ticket_key, digits(last_ticket)) end
for _, queue in pairs(queues) do save(queue) end
if client ~= MUTE then publish(channels) end
return answers

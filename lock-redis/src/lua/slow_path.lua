-- The end of the batch script. It carries out the remaining operations in order, on their queues.

local JOIN, TRY, RENEW, WITHDRAW = string.byte('jtrw', 1, 4)
local token_before = last_token

-- Whether the release of `ahead` could grant the claim with this id. The ids of one client share their first half.
local function can_hand_off(ahead, id)
  return ahead.mode == 'exclusive' and not expired(ahead) and string.sub(ahead.id, 1, 16) == string.sub(id, 1, 16)
    and ahead.client == client
end

-- The answer for a claim that is in the queue.
local function describe(queue, claim, action)
  -- This answer tells the claim's client all that a wake-up would.
  to_wake[claim.id] = nil
  local state, lease_left = queue.state, claim.expiry - now
  if claim.revoked then return answer('revoked') end
  -- Claims are renewed during a pause, but lock-core does not take a renewal's answer as a new grant.
  if paused and action ~= RENEW then return answer('paused', pause_left) end
  if claim.granted then return answer('held', claim.ticket, lease_left) end
  local ahead = action == JOIN and claim.follows and get(queue, claim.ahead)
  if ahead and can_hand_off(ahead, claim.id) then return answer('behind', claim.ticket, lease_left, ahead.ticket) end
  -- Counting the claims ahead would take a walk along the list, so 3 stands for any more.
  local claims_ahead = claim.id == state.waiter and 1 or claim.ahead == state.waiter and 2 or 3
  -- No wake-up comes when a pause ends, or when another library or a client that cannot publish releases.
  if paused or queue.foreign or state.mute then return answer('polling', 0, lease_left, claims_ahead) end
  -- Nobody announces an expiry either. So the client checks again when a holder's lease may end, or
  -- that of the claim just ahead, which may be a holder by then.
  local previous = get(queue, claim.ahead)
  while expired(previous) do
    remove(queue, previous)
    previous = get(queue, claim.ahead)
  end
  return answer('waiting', math.min(state.due, previous.expiry) + 1 - now, lease_left, claims_ahead)
end

local function join(queue, action, id, mode)
  if refusal then return answer(refusal, pause_left) end
  local slots = mismatch(queue, mode)
  if slots then return answer('mismatch', slots) end
  if action == TRY and (queue.state.waiter or not admits(queue, mode)) then return answer('busy') end
  if queue.state.waiter then expire_some_waiters(queue) end
  last_token = last_token + 1
  local claim = {
    id = id, mode = mode, ticket = last_token, client = client, label = label, expiry = expiry, in_ledger = true,
  }
  local last = get(queue, queue.state.last)
  claim.follows = last and not queue.foreign and can_hand_off(last, id) or nil
  append(queue, claim)
  grant_waiters(queue)
  return describe(queue, claim, action)
end

local queues = {}
local function apply(action, lock_key, queue_key, id, mode)
  local queue = queues[lock_key]
  if not queue then
    queue = load(lock_key, queue_key)
    expire_holders(queue)
    queues[lock_key] = queue
  end
  local claim = find(queue, id)
  if claim and action == WITHDRAW then
    remove(queue, claim)
    to_wake[id] = nil
    -- Its client may have handed the lock on. So even in a pause, the ledger must go on keeping others out.
    if paused and claim.granted and successor(queue, claim) and not queue.foreign then grant_first_waiter(queue, now) end
  elseif claim and action == RENEW and not claim.revoked then
    claim.expiry, claim.in_ledger = expiry, true
    put(queue, claim)
  end
  if not paused then grant_waiters(queue) end
  if not claim then
    return (action == JOIN or action == TRY) and join(queue, action, id, mode) or answer('gone')
  end
  return action == WITHDRAW and not claim.revoked and WITHDRAWN or describe(queue, claim, action)
end

for i = 1, count do
  if not answers[i] then
    local id, mode = string.match(ARGV[CLAIMS + i], '(%x+) (%w+)')
    local ok, result = pcall(apply, string.byte(actions, i), KEYS[LOCKS + i], KEYS[QUEUES + i], id, mode)
    -- A damaged queue fails its own name and no other.
    answers[i] = ok and result or redis.error_reply('DAMAGED ' .. tostring(type(result) == 'table' and result.err or result))
  end
end

if last_token > token_before then call('SET', token_key, digits(last_token)) end
for _, queue in pairs(queues) do save(queue) end
if client ~= CANNOT_PUBLISH then publish_wake_ups(channels) end
return answers

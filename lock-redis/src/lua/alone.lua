-- The start of a batch: the claims that are alone on their names, which are nearly all. If that
-- leaves an operation unanswered, the script goes on to batch.lua.
--
-- KEYS  each operation's lock key, then each one's queue key, the ticket key, and the marker
--       (not in Cluster, where it has another slot)
-- ARGV  the values named below, then each operation's claim as "<id> <mode>"
--
-- The first operations on their names come first: withdrawals, then renewals, then joins and tries.
-- The two usual answers are bare numbers: a ticket for "held, with a whole lease", and 0 for
-- "withdrawn". The others are { word, number, number }. If all are usual and none is to a renewal,
-- one number stands for the list: the ticket that the joins share.

local KEYS, ARGV, position = KEYS, ARGV, string.find
local kinds, last_withdrawal, last_renewal, last_join = ARGV[1], ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0
local lease, client, label, channels = unpack(ARGV, 5, 8)
-- The verdict of recovery.lua, and whether it was given for this very batch.
local history, marker, resume, unfit, fresh = unpack(ARGV, 9, 13)
local HEADER, WITHDRAWN, count = 13, 0, #kinds
local ticket_key, marker_key = KEYS[2 * count + 1], KEYS[2 * count + 2]
local answers, answered = {}, 0

local values = last_renewal > 0 and call('MGET', unpack(KEYS, 1, last_renewal))
local released = {}
for i = 1, last_withdrawal do
  if values[i] and position(values[i], ARGV[HEADER + i], 1, true) == 1 then
    answered = answered + 1
    answers[i], released[answered] = WITHDRAWN, KEYS[i]
  end
end

-- Releases that nobody waits for grant nothing, so they are spared the check.
local last_ticket
if answered < count then
  local stored = call('MGET', unpack(KEYS, 2 * count + 1))
  if history ~= '' then
    local info = call('INFO', 'replication')
    local same_server = string.find(info, 'role:master', 1, true) and string.find(info, 'master_replid:' .. history, 1, true)
    -- A slot with no ticket key is new or was flushed, and only the marker can tell which.
    local same_data = marker_key and stored[2] == marker or not marker_key and (stored[1] or fresh == '1')
    if not (same_server and same_data) then
      return redis.error_reply('STALE the server has changed since it was last examined')
    end
  end
  -- Tickets follow the clock, so they go on rising if the ticket key is lost.
  last_ticket = math.max(tonumber(stored[1]) or 0, micros)
end
if released[1] then call('DEL', unpack(released)) end
if answered == count then return WITHDRAWN end

local expiry = now + lease
local expiry_text = digits(expiry)
for i = last_withdrawal + 1, last_renewal do
  if values[i] and position(values[i], ARGV[HEADER + i], 1, true) == 1 then
    call('PEXPIREAT', KEYS[i], expiry_text)
    answers[i], answered = tonumber(string.match(values[i], ' fencelock (%d+)')), answered + 1
  end
end

local paused = now < resume + 0 and { 'paused', resume - now, 0 }
local refusal = (unfit == '1' and { 'unfit', 0, 0 }) or paused or (memory_full and { 'full', 0, 0 })

if last_join > last_renewal and not refusal then
  -- Tickets need only differ within a name, so these claims share one.
  last_ticket = last_ticket + 1
  local ticket = digits(last_ticket)
  call('SET', ticket_key, ticket)
  local rest = ' fencelock ' .. ticket .. ' ' .. digits(now) .. ' ' .. client .. ' ' .. label
  -- A queue can outlast its lock key: behind another library's lock, or a holder that has expired.
  local any_queue = call('EXISTS', unpack(KEYS, count + last_renewal + 1, count + last_join)) > 0
  for i = last_renewal + 1, last_join do
    local has_queue = any_queue and call('EXISTS', KEYS[count + i]) == 1
    if not has_queue and call('SET', KEYS[i], ARGV[HEADER + i] .. rest, 'NX', 'PXAT', expiry_text) then
      answers[i], answered = last_ticket, answered + 1
    end
  end
end

if answered == count then return last_renewal > last_withdrawal and answers or last_ticket end

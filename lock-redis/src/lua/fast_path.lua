-- The fast path of the batch script, for claims that are alone on their names, as nearly all are.
-- Such a claim is stored in its lock key and the ledger, so it needs no queue, and a batch needs few commands.
--
-- lock-core sends withdrawals first and joins next, and renewals in batches of their own. This file
-- handles those leading runs. Whatever it leaves unanswered goes on to slow_path.lua.

local search = string.find

-- Redis refuses a script's first write if that needs memory and there is none. This one changes nothing.
local first_write = redis.pcall('SET', ledger, '', 'NX')
local memory_full = first_write and search(first_write.err or '', 'OOM ')
allow_writes()

local _, last_existing = search(actions, '^[wr]*')
local _, last_join = search(actions, '^[jt]*', last_existing + 1)
local paused = pause_left > 0
-- Why the server takes no new claims, if it takes none.
local refusal = (unfit and 'unfit') or (paused and 'paused') or (memory_full and 'full')

local expiry_text, answered = digits(expiry), 0
local entry_start, entries, entry_count = expiry_text .. ' ' .. expiry_text .. ' ', {}, 0

-- Answers operation i as held, and notes its entry for the ledger.
local function hold(i, value, token)
  entries[entry_count + 1], entries[entry_count + 2] = KEYS[LOCKS + i], entry_start .. value
  answers[i], answered, entry_count = token, answered + 1, entry_count + 2
end

if last_existing > 0 then
  local values, released = call('MGET', unpack(KEYS, LOCKS + 1, LOCKS + last_existing)), {}
  local renewing = search(actions, '^r')
  for i = 1, last_existing do
    if values[i] and search(values[i], ARGV[CLAIMS + i], 1, true) == 1 then
      if renewing then
        call('PEXPIREAT', KEYS[LOCKS + i], expiry_text)
        hold(i, values[i], tonumber(string.match(values[i], ' fencelock (%d+)')))
      else
        answered = answered + 1
        answers[i], released[answered] = WITHDRAWN, KEYS[LOCKS + i]
      end
    end
  end
  if released[1] then
    call('DEL', unpack(released))
    call('HDEL', ledger, unpack(released))
  end
end

if last_join > last_existing and not refusal then
  -- Tokens need only differ within a name, and only one claim can get each lock key. So they share one.
  last_token = last_token + 1
  local token, first = digits(last_token), last_existing + 1
  call('SET', token_key, token)
  local rest = ' fencelock ' .. token .. ' ' .. digits(now) .. ' ' .. client .. ' ' .. label
  -- A name can be in use although it has no lock key: that key may have been evicted, or another
  -- library may have released it while claims wait.
  local in_ledger = call('HMGET', ledger, unpack(KEYS, LOCKS + first, LOCKS + last_join))
  local any_queue = call('EXISTS', unpack(KEYS, QUEUES + first, QUEUES + last_join)) > 0
  for i = first, last_join do
    local in_use = in_ledger[i - last_existing] or (any_queue and call('EXISTS', KEYS[QUEUES + i]) == 1)
    local value = ARGV[CLAIMS + i] .. rest
    if not in_use and call('SET', KEYS[LOCKS + i], value, 'NX', 'PXAT', expiry_text) then
      hold(i, value, last_token)
    end
  end
end

if entry_count > 0 then call('HSET', ledger, unpack(entries)) end
if answered == count then return answers end


-- The fast path of the batch script, for claims that are alone on their names, as nearly all are.
-- Such a claim is stored in its lock key, so it needs no queue, and a batch needs few commands.
--
-- lock-core sends withdrawals first and joins next, and renewals in batches of their own. This file
-- handles those leading runs. Whatever it leaves unanswered goes on to slow_path.lua.

local search = string.find
local _, last_existing = search(actions, '^[wr]*')
local _, last_join = search(actions, '^[jt]*', last_existing + 1)
local expiry_text, answered = digits(expiry), 0

if last_existing > 0 then
  local values, released = call('MGET', unpack(KEYS, 1, last_existing)), {}
  local renewing = search(actions, '^r')
  for i = 1, last_existing do
    if values[i] and search(values[i], ARGV[HEADER + i], 1, true) == 1 then
      answered = answered + 1
      if renewing then
        call('PEXPIREAT', KEYS[i], expiry_text)
        answers[i] = tonumber(string.match(values[i], ' fencelock (%d+)'))
      else
        answers[i], released[answered] = WITHDRAWN, KEYS[i]
      end
    end
  end
  if released[1] then call('DEL', unpack(released)) end
end

if last_join > last_existing and not refusal then
  -- Tokens need only differ within a name, and only one claim can get each lock key. So they share one.
  last_token = last_token + 1
  local token = digits(last_token)
  call('SET', token_key, token)
  local rest = ' fencelock ' .. token .. ' ' .. digits(now) .. ' ' .. client .. ' ' .. label
  -- A name can have waiters but no lock key: when another library has released it, or a holder has expired.
  local any_queue = call('EXISTS', unpack(KEYS, count + last_existing + 1, count + last_join)) > 0
  for i = last_existing + 1, last_join do
    local has_queue = any_queue and call('EXISTS', KEYS[count + i]) == 1
    if not has_queue and call('SET', KEYS[i], ARGV[HEADER + i] .. rest, 'NX', 'PXAT', expiry_text) then
      answers[i], answered = last_token, answered + 1
    end
  end
end

if answered == count then return answers end


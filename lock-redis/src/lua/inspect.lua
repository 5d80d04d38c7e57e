-- Reads queues, and changes nothing.
--
-- KEYS  the ledger, each name's lock key, then each one's queue key
--
-- For each name it answers with the live claims in order, as { label, mode, token, time held,
-- lease left, revoked }. A token of 0 marks another library's lock, and -1 is a time that is unknown.

local count, answers = (#KEYS - 1) / 2, {}
for i = 1, count do
  local queue, entries = load(KEYS[1 + i], KEYS[1 + count + i]), {}
  if queue.foreign then
    -- The value stays hidden: it is what that library releases its lock with.
    entries[1] = { 'another library', 'exclusive', 0, -1, call('PTTL', queue.lock_key), 0 }
  end
  for claim in claims(queue) do
    if not expired(claim) then
      local held = claim.granted and math.max(now - claim.granted, 0) or -1
      entries[#entries + 1] =
        { claim.label, claim.mode, claim.ticket, held, claim.expiry - now, claim.revoked and 1 or 0 }
    end
  end
  answers[i] = entries
end
return answers

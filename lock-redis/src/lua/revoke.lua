-- Revokes a holder, and answers whether there was one.
--
-- KEYS  the ledger, the lock key and the queue key
-- ARGV  the holder's token, or 0 for another library's lock; what the channels' names start with

allow_writes()
local queue, token = load(KEYS[2], KEYS[3]), tonumber(ARGV[1])
if token == 0 then
  return queue.foreign and call('DEL', queue.lock_key) or 0
end
expire_holders(queue)
local found = 0
for claim in claims(queue) do
  if not claim.granted then break end
  if claim.ticket == token then
    revoke(queue, claim)
    found = 1
  end
end
save(queue)
publish_wake_ups(ARGV[2])
return found

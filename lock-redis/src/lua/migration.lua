-- Renews or withdraws a claim that is alone, and touches no key but its own.
--
-- KEYS  the lock key
-- ARGV  the claim's id; the lease, or nothing to withdraw it
--
-- It answers as batch.lua does, or with nil if the key holds anything else.

local value = redis.pcall('GET', KEYS[1])
local id, _, ticket = string.match(type(value) == 'string' and value or '', ALONE)
if id ~= ARGV[1] then return nil end
if not ARGV[2] then
  call('DEL', KEYS[1])
  return 0
end
call('PEXPIREAT', KEYS[1], digits(now + ARGV[2]))
return tonumber(ticket)

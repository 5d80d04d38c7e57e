-- Renews or withdraws a claim that is alone on its name, and touches no key but its own.
--
-- KEYS  the lock key
-- ARGV  the claim's id; the lease, or nothing to withdraw it
--
-- It answers as the batch script does, or with nil if the key holds anything else.

local value = redis.pcall('GET', KEYS[1])
local id, _, token = string.match(type(value) == 'string' and value or '', LONE_CLAIM)
if id ~= ARGV[1] then return nil end
if not ARGV[2] then
  call('DEL', KEYS[1])
  return 0
end
call('PEXPIREAT', KEYS[1], digits(now + ARGV[2]))
return tonumber(token)

-- Answers with the age of a stamp in milliseconds, if there is one.
--
-- KEYS  the ledger and the stamp's key
-- ARGV  nothing; or, to stamp it first, how many milliseconds to keep it

local key = KEYS[2]
if ARGV[1] then
  allow_writes()
  call('SET', key, digits(now), 'PX', ARGV[1])
  call('HSET', ledger, key, digits(now + ARGV[1]) .. ' ' .. digits(now))
end
-- The key comes first, since a client of format 1 writes nothing else.
local stamped = tonumber(call('GET', key))
local keep_until, backup = string.match(call('HGET', ledger, key) or '', '^(%d+) (%d+)$')
if not stamped and backup and now <= tonumber(keep_until) then stamped = tonumber(backup) end
return stamped and math.max(now - stamped, 0)

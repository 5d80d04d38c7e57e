-- Answers with a stamp's age and the time that it is still kept, in milliseconds, if there is one.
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
if stamped then return { math.max(now - stamped, 0), math.max(call('PTTL', key), 0) } end
local keep_until, backup = string.match(call('HGET', ledger, key) or '', '^(%d+) (%d+)$')
if backup and now <= tonumber(keep_until) then return { math.max(now - backup, 0), keep_until - now } end
return false

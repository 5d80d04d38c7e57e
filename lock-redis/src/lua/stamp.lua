-- Answers with the age of a stamp in milliseconds, if there is one.
--
-- KEYS  the stamp's key
-- ARGV  nothing; or, to stamp it first, how many milliseconds to keep it

if ARGV[1] then call('SET', KEYS[1], digits(now), 'PX', ARGV[1]) end
local stamped = tonumber(call('GET', KEYS[1]))
return stamped and math.max(now - stamped, 0)

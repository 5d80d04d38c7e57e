-- What every script starts with.

local KEYS, ARGV, call = KEYS, ARGV, redis.call

-- The store's clock is read once, so that a whole script happens at one moment.
local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- Lua's own conversion keeps 14 digits, and a token has 16.
local function digits(number)
  return string.format('%.0f', number)
end

-- The ledger is a hash with no TTL, so Redis evicts it whole or not at all. Its field `epoch` proves
-- that it is complete. Each other field has the name of a key with a TTL, and backs that key up:
--
--   a lock key   "<keep until> <held until> <the holder, as a lone claim>"
--   a stamp key  "<keep until> <when it was stamped>"
local ledger = KEYS[1]

-- Lets the script write although memory is full, so that holders can always renew and release.
-- Redis allows that once a script has made a write that needs no memory, such as this one.
local function allow_writes()
  call('HDEL', ledger, '')
end


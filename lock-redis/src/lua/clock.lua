-- The store's clock, read once, so that a whole script happens at one moment.

local call = redis.call
local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- Lua's own conversion keeps 14 digits, and a token has 16.
local function digits(number)
  return string.format('%.0f', number)
end

-- Reads the epoch record, and first replaces it if the client asks. lock-core decides what it should be.
--
-- KEYS  the hash with the record; the key for rights.lua; a lock key, so that Redis checks the right to those
-- ARGV  a channel; the record that the client found, the one to replace it, and the time by which that
--       must happen; in a Cluster, a pause's length, and pairs of a field and its value, as slots.rs explains
--
-- It answers { the time, the record, whether the client may publish, the node's slots, until when
-- a slot that is opened now is paused }.

local channel, found, replacement, deadline, pause = unpack(ARGV, 1, 5)
allow_writes()

-- A write that was delayed for long could date a later loss of data too early.
local record = call('HGET', ledger, 'epoch') or ''
if record == found and now <= tonumber(deadline) then
  record = replacement
  call('HSET', ledger, 'epoch', record)
end

local paused_until = tonumber(call('HGET', ledger, 'paused_until')) or 0
for i = 6, #ARGV, 2 do
  local before = call('HGET', ledger, ARGV[i])
  if before ~= ARGV[i + 1] then
    if before then paused_until = math.max(paused_until, now + pause) end
    call('HSET', ledger, ARGV[i], ARGV[i + 1], 'paused_until', digits(paused_until))
  end
end

local may_publish = type(redis.pcall('PUBLISH', channel, '')) == 'number'
return { now, record, may_publish and 1 or 0, call('HGET', ledger, 'slots') or '', paused_until }

-- Reads the epoch record, and first replaces it if the client asks. lock-core decides what it should be.
--
-- KEYS  the hash with the record; the key for rights.lua; a lock key, so that Redis checks the right to those
-- ARGV  a channel; the record that the client found, the one to replace it, and the time by which
--       that must happen; in a Cluster, the node's slots, and then pairs of a slot and its ledger's creation
--
-- It answers { the time, the record, whether the client may publish, when the node's slots last changed }.

local channel, found, replacement, deadline, slots = unpack(ARGV, 1, 5)
allow_writes()

-- A write that was delayed for long could date a later loss of data too early.
local record = call('HGET', ledger, 'epoch') or ''
if record == found and now <= tonumber(deadline) then
  record = replacement
  call('HSET', ledger, 'epoch', record)
end

local slots_changed = tonumber(call('HGET', ledger, 'slots_changed')) or 0
local function update(field, value)
  local before = call('HGET', ledger, field)
  if before and before ~= value then slots_changed = now end
  if before ~= value then call('HSET', ledger, field, value, 'slots_changed', digits(slots_changed)) end
end
if slots then update('slots', slots) end
for i = 6, #ARGV, 2 do update(ARGV[i], ARGV[i + 1]) end

local may_publish = type(redis.pcall('PUBLISH', channel, '')) == 'number'
return { now, record, may_publish and 1 or 0, slots_changed }

-- Takes the place of epoch_check.lua in a Cluster, where each slot has a ledger. slots.rs explains.
--
-- The field `epoch` is "<when the ledger was created> <until when the slot is paused> <the node's epoch>".

local slot_state = call('HGET', ledger, 'epoch')
local paused_until, node_epoch = string.match(slot_state or '', '^%d+ (%d+) (.*)$')
if not paused_until then
  slot_state = digits(micros) .. ' 0 new'
  allow_writes()
  call('HSET', ledger, 'epoch', slot_state)
end
if node_epoch ~= known_epoch then return redis.error_reply('CLOSED ' .. slot_state) end
if is_strict then pause_left = math.max(pause_left, paused_until - now) end


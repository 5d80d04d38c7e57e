-- Takes the place of epoch_check.lua in a Cluster, where each slot has a ledger. slots.rs explains.
--
-- The field `epoch` is "<when the ledger was created> <the slot's last possible loss> <the node's epoch>".

local slot_state = call('HGET', ledger, 'epoch')
local slot_loss, node_epoch = string.match(slot_state or '', '^%d+ (%d+) (.*)$')
if not slot_loss then
  slot_state = digits(micros) .. ' 0 new'
  call('HSET', ledger, 'epoch', slot_state)
end
if node_epoch ~= known_epoch then return redis.error_reply('CLOSED ' .. slot_state) end
if pause_length > 0 then pause_left = math.max(pause_left, slot_loss + pause_length - now) end


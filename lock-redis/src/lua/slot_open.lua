-- Opens a Cluster slot's ledger for the node's epoch, unless it has changed since the client read it.
--
-- KEYS  the ledger
-- ARGV  the field `epoch` as the client read it, and its new value

allow_writes()
if call('HGET', ledger, 'epoch') == ARGV[1] then call('HSET', ledger, 'epoch', ARGV[2]) end

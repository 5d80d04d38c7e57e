-- Stops a batch unless the ledger has the epoch record that the client has checked.

if call('HGET', ledger, 'epoch') ~= known_epoch then
  return redis.error_reply('STALE the epoch record has changed')
end


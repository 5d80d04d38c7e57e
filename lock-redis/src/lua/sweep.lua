-- Looks at a sample of the ledger, and deletes the stamps that have expired.
--
-- KEYS  the ledger
-- ARGV  what lock keys start with, and the size of the sample
--
-- It answers { how many entries had expired, the lock keys among them }. The client has the batch
-- script clear those, since a script may use only the keys that it was given.

local sample, expired, lock_keys = call('HRANDFIELD', ledger, ARGV[2], 'WITHVALUES'), 0, {}
for i = 1, #sample, 2 do
  local field, keep_until = sample[i], tonumber(string.match(sample[i + 1], '^%d+')) or 0
  if field ~= 'epoch' and now > keep_until then
    expired = expired + 1
    if string.find(field, ARGV[1], 1, true) == 1 then
      table.insert(lock_keys, field)
    else
      call('HDEL', ledger, field)
    end
  end
end
return { expired, lock_keys }

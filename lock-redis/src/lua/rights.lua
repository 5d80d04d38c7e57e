-- Checks every right that the scripts need. Redis does not undo a script that it stops half way, so
-- a missing right must be found before a batch runs.
--
-- KEYS  one of fencelock's own keys
-- ARGV  1 unless the client has safety=relaxed; what lock keys start with

local missing = {}
local function need(command, ...)
  if not redis.acl_check_cmd(command, ...) then table.insert(missing, '+' .. command) end
end

need('time')
need('evalsha', '0', '0')
if ARGV[1] == '1' then need('info') end
for _, command in ipairs({ 'get', 'mget', 'del', 'exists', 'pexpiretime', 'hrandfield' }) do
  need(command, KEYS[1])
end
for _, command in ipairs({ 'set', 'pexpireat', 'hget', 'hdel' }) do
  need(command, KEYS[1], '0')
end
need('hset', KEYS[1], '0', '0')
if not missing[1] and not redis.acl_check_cmd('set', ARGV[2], '0') then
  missing[1] = '~' .. ARGV[2] .. '*'
end
if missing[1] then return redis.error_reply('NOPERM the user needs ' .. table.concat(missing, ' ')) end

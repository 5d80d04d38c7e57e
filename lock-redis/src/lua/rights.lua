-- Tries every command that the scripts use, on a key that does not exist. Redis does not undo a
-- script that it stops half way, so a missing right or command must be found before a batch runs.

local forbidden, unknown, key = {}, {}, KEYS[2]
local function try(command, ...)
  local reply = redis.pcall(command, ...)
  local error = type(reply) == 'table' and reply.err or ''
  if string.find(error, 'user executing') or string.find(error, 'ACL') then
    table.insert(forbidden, '+' .. command)
  elseif string.find(string.lower(error), 'unknown') then
    table.insert(unknown, string.upper(command))
  end
  return error == ''
end

try('time')
for _, command in ipairs({ 'get', 'mget', 'exists', 'pttl', 'persist' }) do try(command, key) end
for _, command in ipairs({ 'hget', 'hmget', 'hdel', 'hrandfield', 'pexpireat' }) do try(command, key, 1) end
try('set', key, 1, 'XX')
if try('del', key) and try('hset', key, 1, 1) then try('del', key) end
if not pcall(function() return cmsgpack.pack(1) end) then table.insert(unknown, 'cmsgpack in Lua') end

if unknown[1] then return redis.error_reply('MISSING ' .. table.concat(unknown, ', ')) end
if forbidden[1] then return redis.error_reply('NOPERM the user needs ' .. table.concat(forbidden, ' ')) end


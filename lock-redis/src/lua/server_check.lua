-- Checks a server: may it have lost a grant, and is it fit for locks?
--
-- KEYS  the marker key. It holds "<replication id> <created> <last possible loss>": the replication
--       id under which it was written, when it was first written (in microseconds), and the latest
--       time at which a grant may have been made that this server lacks (in milliseconds).
-- ARGV  the two that rights.lua takes; this client's channel; the marker as this client last saw
--       it; and, if known, how long an old primary may go on after its replica is promoted
--
-- It answers { replication id, marker, milliseconds since the last possible loss, the eviction
-- policy if it evicts, whether the client may publish }.

local strict, _, channel, known_marker, overlap = unpack(ARGV)
local MARKER = '^(%x+) (%d+) (%d+)$'

local may_publish = redis.acl_check_cmd('publish', channel, '') and 1 or 0

if strict ~= '1' then return { '', '', now, false, may_publish } end

local info = call('INFO', 'server', 'memory', 'replication')
local function field(name)
  return string.match(info, '\n' .. name .. ':([^\r]*)')
end
if string.find(info, '_mode:cluster', 1, true) and not string.find(KEYS[1], '{', 1, true) then
  return redis.error_reply('CROSSSLOT the client does not know that this is a Cluster')
end
if field('role') ~= 'master' then return redis.error_reply('READONLY it is a replica') end

local stored = call('GET', KEYS[1])
local replication_id, created, last_loss = string.match(stored or '', MARKER)
created, last_loss = tonumber(created) or micros, tonumber(last_loss) or 0

if replication_id ~= field('master_replid') then
  replication_id = field('master_replid')
  if string.find(field('master_replid2'), '[^0]') then
    -- The server was promoted. Redis does not record when, so it may have been just now.
    if not overlap then return redis.error_reply('PROMOTED the client must give the node timeout') end
    last_loss = math.max(last_loss, now + overlap)
  else
    -- The server has been a primary since it started. Its uptime can read up to a second too long.
    last_loss = math.max(last_loss, now - math.max(field('uptime_in_seconds') - 1, 0) * 1000)
  end
end

-- If this is not the marker that the client knew, the server was flushed before this one was created.
local _, known_created = string.match(known_marker, MARKER)
if known_created and tonumber(known_created) ~= created then
  last_loss = math.max(last_loss, math.ceil(created / 1000))
end

local marker = replication_id .. ' ' .. digits(created) .. ' ' .. digits(last_loss)
if marker ~= stored then call('SET', KEYS[1], marker) end

local policy = field('maxmemory_policy') or 'noeviction'
local evicts = field('maxmemory') ~= '0' and policy ~= 'noeviction'
return { replication_id, marker, now - last_loss, evicts and policy, may_publish }

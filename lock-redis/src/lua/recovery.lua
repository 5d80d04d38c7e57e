-- Examines a server: may it have lost a grant, and is it fit for locks?
--
-- KEYS  the marker, which holds "<history> <born> <doubt>": the replication id that it was written
--       under, when it was first written (in microseconds), and the latest time at which a grant
--       may have been made that this server lacks
-- ARGV  as for rights.lua; then this client's channel, the marker as it last saw it, and how long
--       an old primary may go on after its replica is promoted
--
-- It answers { history, marker, doubt, now, evicting policy, may publish }.

local strict, _, channel, known, overlap = unpack(ARGV)
local MARKER = '^(%x+) (%d+) (%d+)$'

local may_publish = redis.acl_check_cmd('publish', channel, '') and 1 or 0

if strict ~= '1' then return { '', '', 0, now, '', may_publish } end

local info = call('INFO', 'server', 'memory', 'replication')
local function field(name)
  return string.match(info, '\n' .. name .. ':([^\r]*)')
end
if string.find(info, '_mode:cluster', 1, true) and not string.find(KEYS[1], '{', 1, true) then
  return redis.error_reply('CROSSSLOT the client does not know that this is a Cluster')
end
if field('role') ~= 'master' then return redis.error_reply('READONLY it is a replica') end

local stored = call('GET', KEYS[1])
local history, born, doubt = string.match(stored or '', MARKER)
born, doubt = tonumber(born) or micros, tonumber(doubt) or 0

if history ~= field('master_replid') then
  history = field('master_replid')
  if string.find(field('master_replid2'), '[^0]') then
    -- It was promoted, and nothing says when.
    doubt = math.max(doubt, now + overlap)
  else
    -- It has been a primary since it started. Its uptime can read up to a second too long.
    doubt = math.max(doubt, now - math.max(field('uptime_in_seconds') - 1, 0) * 1000)
  end
end

-- The marker that this client knew is gone, and so is whatever else was stored before the new one.
local _, known_born = string.match(known, MARKER)
if known_born and tonumber(known_born) ~= born then doubt = math.max(doubt, math.ceil(born / 1000)) end

local marker = history .. ' ' .. digits(born) .. ' ' .. digits(doubt)
if marker ~= stored then call('SET', KEYS[1], marker) end

local policy = field('maxmemory_policy') or 'noeviction'
local evicts = field('maxmemory') ~= '0' and policy ~= 'noeviction'
return { history, marker, doubt, now, evicts and policy or '', may_publish }

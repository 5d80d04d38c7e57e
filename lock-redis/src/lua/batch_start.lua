-- The start of the batch script: its arguments, and the test that the server is still the same.
--
-- script.rs joins clock, batch_start, fast_path, queue, rules and slow_path into one script, so each
-- file sees the locals of those before it. It also defines `memory_full`.
--
-- KEYS  each operation's lock key, then each one's queue key, then the key of the last token, and
--       then the marker key (except in a Cluster, where that is in another slot)
-- ARGV  the values named below, then each operation's claim as "<id> <mode>"
--
-- The script returns an answer for each operation. The two usual answers are bare numbers: a token
-- for "held, with a whole lease", and 0 for "withdrawn". The others are made by `answer`.

local KEYS, ARGV = KEYS, ARGV
-- `actions` has a letter for each operation: w(ithdraw), j(oin), t(ry), c(heck) or r(enew).
local actions, lease, client, label, channels = unpack(ARGV, 1, 5)
-- What the client's last server check found, and whether that check was made for this very batch.
local replication_id, marker, just_checked = ARGV[6], ARGV[7], ARGV[8] == '1'
local paused, unfit = ARGV[9] == '1', ARGV[10] == '1'
local HEADER, WITHDRAWN, count = 10, 0, #actions
local token_key, marker_key = KEYS[2 * count + 1], KEYS[2 * count + 2]

-- `number` is the token for 'held', the milliseconds until the next check for 'waiting', and the
-- other claims' number of slots for 'mismatch'.
local function answer(word, number, lease_left, claims_ahead)
  return { word, number or 0, lease_left or 0, claims_ahead or 0 }
end

local stored_token, stored_marker = unpack(call('MGET', unpack(KEYS, 2 * count + 1)))
if replication_id ~= '' then
  local info = call('INFO', 'replication')
  local same_server = string.find(info, 'role:master', 1, true)
    and string.find(info, 'master_replid:' .. replication_id, 1, true)
  local same_data = stored_marker == marker
  -- A Cluster slot with no token key is new or was flushed, and only a server check can tell which.
  if not marker_key then same_data = stored_token or just_checked end
  if not (same_server and same_data) then
    return redis.error_reply('STALE the server has changed since it was last checked')
  end
end

-- Tokens follow the clock, so they go on rising even if the token key is lost.
local last_token = math.max(tonumber(stored_token) or 0, micros)
local expiry = now + lease
-- Why the server takes no new claims, if it takes none.
local refusal = (unfit and 'unfit') or (paused and 'paused') or (memory_full and 'full')
local answers = {}


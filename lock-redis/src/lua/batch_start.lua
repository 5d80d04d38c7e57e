-- The start of the batch script: its arguments and its answers.
--
-- script.rs joins several files into one script, so each file sees the locals of those before it.
--
-- KEYS  the ledger, the key of the last token, each operation's lock key, then each one's queue key
-- ARGV  the values named below, then each operation's claim as "<id> <mode>"
--
-- The script returns an answer for each operation. The two usual answers are bare numbers: a token
-- for "held, with a whole lease", and 0 for "withdrawn". The others are made by `answer`.

-- `actions` has a letter for each operation: w(ithdraw), j(oin), t(ry), c(heck) or r(enew).
local actions, lease, client, label, channels = unpack(ARGV, 1, 5)
-- What the client's last server check found, with what is left of the pause in milliseconds.
local known_epoch, pause_left, is_strict = ARGV[6], tonumber(ARGV[7]), ARGV[8] == '1'
local unfit = ARGV[9] == '1'

local WITHDRAWN, count, token_key = 0, #actions, KEYS[2]
-- Operation i has the keys KEYS[LOCKS + i] and KEYS[QUEUES + i], and the claim ARGV[CLAIMS + i].
local LOCKS, QUEUES, CLAIMS = 2, 2 + count, 9
local answers = {}

-- `number` is the token for 'held' and 'behind', the milliseconds until the next check for 'waiting',
-- the other claims' number of slots for 'mismatch', and the milliseconds that are left for 'paused'.
-- `ahead` is the number of claims ahead, or for 'behind' the token of the one just ahead.
local function answer(word, number, lease_left, ahead)
  return { word, number or 0, lease_left or 0, ahead or 0 }
end

-- Tokens follow the clock, so they go on rising even if the token key is lost.
local last_token = math.max(tonumber(call('GET', token_key)) or 0, micros)
local expiry = now + lease


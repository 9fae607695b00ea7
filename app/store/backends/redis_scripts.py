"""The Lua that Redis runs, so that each call of the backend is atomic.

KEYS[1] is the namespace's sorted set. ARGV[1] is 1 if the server must be a primary.
Each script returns its result, and how many replicas are connected.
"""

import hashlib

# What SWAP returns, and keeps in its receipt.
APPLIED, HALF_APPLIED = 1, -1

# A demoted server keeps its connections and answers reads, so every call looks at the role.
_PRELUDE = """
local replicas = 0
if ARGV[1] == '1' then
  local replication = redis.call('INFO', 'replication')
  if not replication:find('role:master', 1, true) then return redis.error_reply('READONLY This is a replica.') end
  replicas = select(2, replication:gsub('state=online', ''))
end
-- A listed key with no value reads as empty, which fails its checksum.
local function read(key)
  return redis.call('GET', key) or (redis.call('ZSCORE', KEYS[1], key:sub(#KEYS[1] + 1)) and '')
end
"""


class Script:
    def __init__(self, body: str) -> None:
        self.text = _PRELUDE + body
        self.digest = hashlib.sha1(self.text.encode(), usedforsecurity=False).hexdigest()


GET = Script("""
local values = {}
for i = 2, #KEYS do values[i - 1] = read(KEYS[i]) or 0 end
return {values, replicas}
""")

SCAN = Script("""
return {redis.call('ZRANGEBYLEX', KEYS[1], '[' .. ARGV[2], '(' .. ARGV[3], 'LIMIT', 0, ARGV[4]), replicas}
""")

# Here KEYS[1] holds the store's format, which a newer server may have raised further meanwhile.
RAISE_FORMAT = Script("""
local found, wanted = tonumber(redis.call('GET', KEYS[1]) or 0), tonumber(ARGV[2])
if found < wanted then
  -- A full server refuses only a script's first write, and never a PERSIST, which has no effect here.
  redis.call('PERSIST', KEYS[1])
  redis.call('SET', KEYS[1], ARGV[2])
end
return {math.max(found, wanted), replicas}
""")

# KEYS[2] is a receipt, which makes it safe to send the call again. After its settings, ARGV has
# one value for each further key: first those expected, then those to set. '-' means absent.
SWAP = Script("""
local fewest_replicas, last_expected = tonumber(ARGV[2]), 2 + tonumber(ARGV[3])
local grows, receipt_milliseconds = ARGV[4] == '1', ARGV[5]
local function value_for(i) return ARGV[i + 3] end

local receipt = redis.call('GET', KEYS[2])
if receipt then
  -- A write makes the server sync its log, which it may have crashed before doing.
  redis.call('PEXPIRE', KEYS[2], receipt_milliseconds)
  return {tonumber(receipt), replicas}
end
if replicas < fewest_replicas then return redis.error_reply('NOREPLICAS No replica is connected.') end
local outcome = 1
for i = 3, last_expected do
  if (read(KEYS[i]) or '-') ~= value_for(i) then outcome = 0 end
end

-- Redis undoes nothing when a script fails, so each command is first tried where it has no effect.
-- A full server refuses only a script's first write, and never an UNLINK.
if not grows then redis.call('UNLINK', KEYS[2]) end
redis.call('ZADD', KEYS[1], 'XX', 0, '')
redis.call('ZREM', KEYS[1], '')
redis.call('UNLINK', KEYS[2])
redis.call('SET', KEYS[2], outcome, 'PX', receipt_milliseconds)

local function apply()
  for i = last_expected + 1, #KEYS do
    local name = KEYS[i]:sub(#KEYS[1] + 1)
    if value_for(i) == '-' then
      redis.call('UNLINK', KEYS[i])
      redis.call('ZREM', KEYS[1], name)
    else
      redis.call('SET', KEYS[i], value_for(i))
      redis.call('ZADD', KEYS[1], 0, name)
    end
  end
end
-- An ACL can still allow a command on some keys only.
if outcome == 1 and not pcall(apply) then
  outcome = -1
  redis.call('SET', KEYS[2], outcome, 'PX', receipt_milliseconds)
end
return {outcome, replicas}
""")

"""Keys that grow older only when a test says so, however long the machine stalls.

Redis expires keys by its own clock, which no test can set. So the rig's copy of the ledger counts each life from
a moment centuries ahead, and `age` shortens them all.
"""

_FROM = 10**13  # ms, in the year 2286

_CALL = f"""
function(command, ...)
  local function end_of(life) return string.format('%.0f', {_FROM} + life) end
  if command == 'PEXPIRE' and tonumber((select(2, ...))) > 0 then
    return redis.call('PEXPIREAT', (...), end_of((select(2, ...))), select(3, ...))
  elseif command == 'PTTL' then
    local ends_at = redis.call('PEXPIRETIME', ...)
    return ends_at > {_FROM} and ends_at - {_FROM} or redis.call('PTTL', ...)
  elseif command == 'SET' then
    local words = {{...}}
    for i = 3, #words do
      if words[i] == 'PX' and tonumber(words[i + 1]) > 0 then words[i], words[i + 1] = 'PXAT', end_of(words[i + 1]) end
    end
    return redis.call('SET', unpack(words))
  end
  return redis.call(command, ...)
end
""".replace("\n", " ")  # so that an error in the ledger keeps its line number

_AGE = f"""
local call = {_CALL}
for _, key in ipairs(call('KEYS', ARGV[1] .. '*')) do
  local left = call('PTTL', key)
  if left >= 0 then call('PEXPIRE', key, left - ARGV[2]) end
end
"""


def with_still_lives(source):
    """The ledger's library, changed so that real time takes nothing off the lives that it gives to keys."""
    before, after = source.split("local call, encode = redis.call,")
    return f"{before}local call, encode = {_CALL},{after}"


def age(redis, prefix, ms):
    """Takes this time off the life of each key under the prefix, and deletes those that have none left."""
    redis.eval(_AGE, 0, prefix, ms)


def call(redis, *words):
    """Sends a command that sets or reads a key's life, as the rig's ledger would."""
    return redis.eval(f"return ({_CALL})(unpack(ARGV))", 0, *words)

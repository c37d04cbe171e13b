-- What every script starts from: its request, the clock, the pool's settings and `reply`.
--
-- ARGV[1] is the namespace's key prefix and ARGV[2] the request, as JSON without nulls.
-- Arguments and outputs stay opaque strings throughout, because cjson rounds large integers and
-- confuses [] with {}. Times are whole milliseconds on Redis's clock.
--
-- Lua hashes every byte of each string that it makes. So where it counts, JSON texts are not joined
-- here: a stream entry holds them as fields, and a reply may be a list of pieces for Python to join.

local FORMAT = '1'
local prefix, request = ARGV[1], cjson.decode(ARGV[2])
local call, encode = redis.call, cjson.encode

-- Redis would print a number argument as a float, which is several times slower.
local function whole(number) return string.format('%d', number) end

-- Adds a name and its value to a flat list, unless there is no value.
local function put(list, name, value)
  if not value then return end
  local length = #list
  list[length + 1], list[length + 2] = name, value
end

-- The table that `text` holds, or nil where it is missing or junk.
local function decode(text)
  if not text then return nil end
  local ok, value = pcall(cjson.decode, text)
  if ok and type(value) == 'table' then return value end
end

local function hash(key)
  local flat, fields = call('HGETALL', prefix .. key), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

-- The first member of a sorted set, and its score.
local function first(key)
  local found = call('ZRANGE', prefix .. key, '0', '0', 'WITHSCORES')
  return found[1], tonumber(found[2])
end

local function memo(load)
  local cache = {}
  return function(name)
    local value = cache[name]
    if value == nil then
      value = load(name) or false
      cache[name] = value
    end
    return value or nil
  end
end

local meta = hash('meta')
if meta.format and meta.format ~= FORMAT then
  return redis.error_reply('FORMAT the ledger has format ' .. meta.format .. ', this release has ' .. FORMAT)
end

local time = call('TIME')
local micros = tonumber(time[1]) * 1000000 + tonumber(time[2])
-- `clock` replaces Redis's clock where a test or `executor_pool.testing` controls time.
local now = tonumber(meta.clock) or math.floor(micros / 1000)

local SECOND, HOUR, DAY = 1000, 3600000, 86400000
local LONGEST_IN_TRANSIT = 900 * SECOND  -- TCP may deliver a request this long after its sender gave up
local config = setmetatable(decode(meta.config) or {}, {__index = {
  max_open = 2000000, journal_bytes = 134217728,
  keep_succeeded = HOUR, keep_keyed = DAY, keep_failed = 7 * DAY, keep_unknown = 30 * DAY,
  keep_closed_run = DAY, keep_idle_run = 7 * DAY, approval_lapse = 7 * DAY,
}})

local meta_changes = {}
local function set_meta(field, value)
  meta[field], meta_changes[field] = value, true
end

-- Modules gather their writes and flush them once, last registered first, so that a module may
-- still use the ones it was built on.
local flushes = {}
local function on_reply(flush) flushes[#flushes + 1] = flush end

local function flush_all()
  for i = #flushes, 1, -1 do flushes[i]() end
  local fields = {}
  for field in pairs(meta_changes) do
    local value = meta[field]
    put(fields, field, type(value) == 'number' and whole(value) or value)
  end
  if #fields > 0 then call('HSET', prefix .. 'meta', 'format', FORMAT, unpack(fields)) end
end

local function reply(value)
  flush_all()
  return type(value) == 'string' and value or encode(value)
end

local function array(texts) return '[' .. table.concat(texts, ',') .. ']' end
local function member(name, json) return json and (',"' .. name .. '":' .. json) or '' end

-- A full Redis refuses a script's first write only. Deleting nothing counts as that write, so
-- work already accepted can still end.
local function write_even_if_full() call('DEL', prefix .. 'nothing') end

-- Timers: members of `due` are "<kind> <name>", and upkeep acts on them.
local function set_due(kind, name, at) call('ZADD', prefix .. 'due', at, kind .. ' ' .. name) end
local function clear_due(kind, name) call('ZREM', prefix .. 'due', kind .. ' ' .. name) end

-- Replies to a worker with the milliseconds until the next timer. `pieces` make up further JSON members.
local function reply_with_due(pieces)
  flush_all()
  local _, at = first('due')
  table.insert(pieces, 1, '{"due_in":' .. whole(math.max(0, (at or now + DAY) - now)))
  pieces[#pieces + 1] = '}'
  return pieces
end

-- What every operation starts from: its request, the clock, the pool's settings and `reply`.
--
-- The library is built once, and then serves call after call. A module that gathers anything during
-- a call resets it in `on_begin`, and writes it in `on_reply`.
--
-- A request is JSON without nulls. Arguments and outputs stay opaque strings throughout, because
-- cjson rounds large integers and confuses [] with {}. Times are whole milliseconds.
--
-- Lua hashes every byte of each string that it makes. So where it counts, JSON texts are not joined
-- here: a stream entry holds them as fields, and a reply may be a list of pieces for Python to join.

local call, encode = redis.call, cjson.encode
local pairs, ipairs, type, tonumber, unpack = pairs, ipairs, type, tonumber, unpack  -- Redis makes globals slow
local string, math, table, next, select = string, math, table, next, select
local request, meta, config, micros, now

local SECOND, HOUR, DAY = 1000, 3600000, 86400000
local LONGEST_IN_TRANSIT = 900 * SECOND  -- TCP may deliver a request this long after its sender gave up
local NONE = {}

-- Redis would print a number argument as a float, which is several times slower. Most numbers are printed more than once.
local format = string.format
local whole
do
  local MOST_KEPT = 256
  local texts, kept = {}, 0
  function whole(number)
    local text = texts[number]
    if text then return text end
    if kept == MOST_KEPT then texts, kept = {}, 0 end
    text, kept = format('%d', number), kept + 1
    texts[number] = text
    return text
  end
end

-- An empty list with room for 16 values. One that starts as {} is moved five times on its way there.
local function roomy() return {nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil} end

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

local function array(texts) return '[' .. table.concat(texts, ',') .. ']' end
local function member(name, json) return json and (',"' .. name .. '":' .. json) or '' end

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

-- `per_call` remembers what `load` returns until the call ends. `cached` does so across calls, until
-- the catalog or the policy changes, and for a second at most.
local per_call, forget_call, cached, forget_cached
do
  local function remembering()
    local current = 0
    local function remember(load)
      local values, generation
      return function(name)
        if generation ~= current then values, generation = {}, current end
        local value = values[name]
        if value then return value elseif value == false then return nil end
        value = load(name)
        values[name] = value or false
        return value or nil
      end
    end
    return remember, function() current = current + 1 end
  end
  per_call, forget_call = remembering()
  cached, forget_cached = remembering()
end

local set_meta, begin, on_begin, on_reply, flush
do
  local META = prefix .. 'meta'
  local DEFAULTS = {__index = {
    max_open = 2000000, journal_bytes = 134217728,
    keep_succeeded = HOUR, keep_keyed = DAY, keep_waited = 7 * DAY, keep_failed = 7 * DAY, keep_unknown = 30 * DAY,
    keep_closed_run = DAY, keep_idle_run = 7 * DAY, approval_lapse = 7 * DAY,
  }}
  -- The fields of `meta` that few calls need are read when they are first used. A missing one is false.
  local RARE = {__index = function(fields, name)
    fields[name] = call('HGET', META, name)
    return fields[name]
  end}
  local beginnings, flushes, changes = {}, {}, {}
  local cached_version, cached_at = nil, 0
  local read_config = cached(function() return setmetatable(decode(meta.config) or {}, DEFAULTS) end)

  function on_begin(reset) beginnings[#beginnings + 1] = reset end

  -- The last registered runs first, so that a module may still use the ones it was built on.
  function on_reply(write) flushes[#flushes + 1] = write end

  function set_meta(field, value)
    meta[field], changes[field] = value, true
  end

  -- The ledger's clock never goes back: when Redis's does, `skew` makes up for it until upkeep has
  -- worn that away. `clock` replaces Redis's clock where a test or `executor_pool.testing` controls time.
  local function read_clock()
    local time = call('TIME')
    micros = time[1] * 1000000 + time[2]
    now = meta.clock and tonumber(meta.clock) or (micros - micros % 1000) / 1000
    local skew, behind = (meta.skew or 0) + 0, (meta.upkeep_at or 0) - now
    local is_set_right = skew > 2 * SECOND and behind <= 0
    if (behind > skew or is_set_right) and meta.format == FORMAT then
      skew = math.max(0, behind)
      set_meta('skew', skew)
    end
    now = now + skew
  end

  function begin(text)
    local got = call('HMGET', META, 'format', 'version', 'clock', 'skew', 'upkeep_at', 'order', 'open',
      'journal_offset', 'journal_mark', 'crowded_till', 'express', 'recorded', 'runs_in', 'noted', 'remembered', 'unjudged', 'torn')
    meta = setmetatable({format = got[1], version = got[2], clock = got[3], skew = got[4], upkeep_at = got[5],
      order = got[6], open = got[7], journal_offset = got[8], journal_mark = got[9], crowded_till = got[10],
      express = got[11], recorded = got[12], runs_in = got[13], noted = got[14], remembered = got[15], unjudged = got[16],
      torn = got[17]}, RARE)
    request, changes = cjson.decode(text), {order = nil, open = nil, journal_offset = nil, journal_mark = nil}
    forget_call()
    read_clock()
    if meta.version ~= cached_version or micros < cached_at or micros > cached_at + 1000000 then
      cached_version, cached_at = meta.version, micros
      forget_cached()
    end
    config = read_config('')
    for i = 1, #beginnings do beginnings[i]() end
  end

  function flush()
    for i = #flushes, 1, -1 do flushes[i]() end
    local fields = roomy()
    for field in next, changes do
      local value = meta[field]
      put(fields, field, type(value) == 'number' and whole(value) or value)
    end
    if not fields[1] then return end
    if not meta.format then put(fields, 'format', FORMAT) end
    call('HSET', META, unpack(fields))
  end
end

-- A field of `meta` that only changes together with `version`.
local setting = cached(function(name) return meta[name] end)

-- To be called after any change to what `cached` may hold.
local function new_version()
  set_meta('version', whole(math.max(micros, (meta.version or 0) + 1)))
  forget_cached()
end

local function reply(value)
  flush()
  return type(value) == 'string' and value or encode(value)
end

-- Timers: members of `due` are "<kind> <name>". Upkeep calls `timers[kind](name)`, which may return
-- how many further timers' worth of work it did.
local timers = {}
local function set_due(kind, name, at) call('ZADD', prefix .. 'due', whole(at), kind .. ' ' .. name) end
local function clear_due(kind, name) call('ZREM', prefix .. 'due', kind .. ' ' .. name) end

-- The ledger's clock measures spans, and is ahead of Redis's after that has stepped back. A date goes by Redis's.
local calendar = {}
function calendar.now() return now - (meta.skew or 0) end

-- When to look again whether a date has come. While the ledger's clock is ahead, it runs 5% slow.
function calendar.due(date)
  local left = date - calendar.now()
  return now + math.ceil(calendar.now() < now and left * 0.95 or left)
end

-- Replies to a worker with the milliseconds until the next timer. `pieces` make up further JSON members.
local function reply_with_due(pieces)
  flush()
  local _, at = first('due')
  table.insert(pieces, 1, '{"due_in":' .. whole(math.max(0, (at or now + DAY) - now)))
  pieces[#pieces + 1] = '}'
  return pieces
end

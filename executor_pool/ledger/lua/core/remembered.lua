--@include actions
--@include catalog
--@include follow_ups
-- Keys that outlast their actions. A write's tool key is remembered until the write is undone, or for the tool's
-- `key_for`. A caller's key of a write is remembered for a week.
--
-- Each is a field of about 55 bytes in one of the hashes `remembered:<n>`, which stay small enough for Redis to pack.
-- They grow in number by linear hashing: one is split whenever the mean is past `TO_A_HASH`. `meta.remembered` is
-- "<hashes> <keys>". `remembered-tools` names the tools by their codes.
--
-- A field is the start of the key's digest. Its value is these hexadecimal digits, two to a byte, and then the id:
--   1 flags   1 status, and WAS_CHANGED   8 the tool's code   12 when it ended   12 since when a caller's key counts, or the revision
--   12 and 12 the two `remembered.digests`   and with HAS_PROVIDER_KEY 32 more
--
-- A late call meets a **stub**: an action made of that, which is stored for a while if the call joins it.

local remembered = {CALLERS_KEY_FOR = 7 * DAY,
  CHANGES = '{"notice":"An approver changed the arguments. The new values are no longer kept."}'}
do
  local TO_A_HASH, HASHES_TO_A_STEP, STEP_PAUSE = 32, 16, 20
  local IS_CALLERS, IN_DOUBT, HAS_PROVIDER_KEY, HAS_PLAIN_ID = 1, 2, 4, 8
  local WAS_CHANGED = 8
  local STATUSES = {'succeeded', 'failed', 'cancelled', 'expired', 'unknown'}
  local STATUS_CODES = {succeeded = 1, failed = 2, rejected = 2, cancelled = 3, expired = 4, unknown = 5}
  local BLANK, TOOLS = string.rep('0', 12), prefix .. 'remembered-tools'
  local sub, gsub = string.sub, string.gsub

  local BYTES, DIGITS = {}, {}
  for byte = 0, 255 do BYTES[format('%02x', byte)], DIGITS[string.char(byte)] = string.char(byte), format('%02x', byte) end
  local function to_bytes(digits) return (gsub(digits, '..', BYTES)) end
  local function to_digits(bytes) return (gsub(bytes, '.', DIGITS)) end
  local function has(flags, flag) return flags % (2 * flag) >= flag end
  local function start_of(digest) return string.match(digest or '', '^%x%x%x%x%x%x%x%x%x%x%x%x') or BLANK end
  local function time_digits(ms) return format('%06x%06x', math.floor(ms / 2 ^ 24), ms % 2 ^ 24) end
  local function time_at(digits, at) return tonumber(sub(digits, at, at + 5), 16) * 2 ^ 24 + tonumber(sub(digits, at + 6, at + 11), 16) end

  local hashes, count, is_changed, sweep_at
  on_begin(function() hashes, is_changed, sweep_at = nil, false, nil end)

  local function load_size()
    if hashes then return end
    hashes, count = string.match(meta.remembered or '1 0', '(%d+) (%d+)')
    hashes, count = hashes + 0, count + 0
  end

  local function hash_key(number) return prefix .. 'remembered:' .. whole(number) end

  local function number_of(field)
    local a, b, c, d = string.byte(field, 1, 4)
    local _, bits = math.frexp(hashes)
    local number = (((a * 256 + b) * 256 + c) * 256 + d) % 2 ^ bits
    return number < hashes and number or number - 2 ^ (bits - 1)
  end

  local function place_of(digest)
    local field = to_bytes(sub(digest, 1, 24))
    return hash_key(number_of(field)), field
  end

  local function split()
    local _, bits = math.frexp(hashes)
    local old, new, staying, moving = hash_key(hashes - 2 ^ (bits - 1)), hashes, {}, {}
    local flat = call('HGETALL', old)
    hashes = hashes + 1
    for i = 1, #flat, 2 do put(number_of(flat[i]) == new and moving or staying, flat[i], flat[i + 1]) end
    call('DEL', old)
    if staying[1] then call('HSET', old, unpack(staying)) end
    if moving[1] then call('HSET', hash_key(new), unpack(moving)) end
  end

  local code_of = cached(function(tool)
    local code = sub(redis.sha1hex(tool), 1, 8)
    call('HSETNX', TOOLS, code, tool)
    return code
  end)
  local tool_of = cached(function(code) return call('HGET', TOOLS, code) end)

  local function read_value(value)
    local digits = to_digits(sub(value, 1, 45))
    local flags = tonumber(sub(digits, 1, 1), 16)
    local id = sub(value, has(flags, HAS_PROVIDER_KEY) and 46 or 30)
    return digits, flags, has(flags, HAS_PLAIN_ID) and id or sub(to_digits(id), 2)
  end

  -- When the tool's key of a call that ended at `ended_at` lapses, if it does.
  function remembered.key_lapses_at(tool, ended_at)
    local key_for = (catalog.rules(tool) or NONE).key_for
    return key_for and ended_at + key_for
  end

  local function lapses_at(value)
    local digits = to_digits(sub(value, 1, 17))
    if has(tonumber(sub(digits, 1, 1), 16), IS_CALLERS) then return time_at(digits, 23) + remembered.CALLERS_KEY_FOR end
    return remembered.key_lapses_at(tool_of(sub(digits, 3, 10)) or '', time_at(digits, 11))
  end

  local function note_lapse(at)
    if at then sweep_at = math.min(at, sweep_at or at) end
  end

  remembered.start_of = start_of

  -- The starts of two digests: of the arguments that the action's caller sent, and of the values that its tool takes.
  -- They differ after an approver's change, with an earlier call's defaults, or if a validator changes a value.
  function remembered.digests(action)
    local taken = action.judged and action.judged.stated or action.changed_to or not action.changed and action.fingerprint
    return start_of(action.sent_as or action.fingerprint), start_of(taken)
  end

  local function store(digest, action, tool, flags, own_digits, lapse)
    if lapse and lapse <= now then return end
    local id, provider_key = action.id, ''
    if #id == 27 and not string.find(id, '[^0-9a-f]') then id = to_bytes('0' .. id) else flags = flags + HAS_PLAIN_ID end
    local sent, taken = remembered.digests(action)
    if action.doubt or action.partial then
      flags = flags + IN_DOUBT
      provider_key = not has(flags, IS_CALLERS) and #(action.idempotency_key or '') == 32 and action.idempotency_key or ''
      if provider_key ~= '' then flags = flags + HAS_PROVIDER_KEY end
    end
    load_size()
    local key, field = place_of(digest)
    local status = STATUS_CODES[action.status] + (action.changed and WAS_CHANGED or 0)
    local digits = format('%x%x', flags, status) .. code_of(tool) .. time_digits(action.amended_at or action.ended_at)
      .. own_digits .. sent .. taken .. provider_key
    note_lapse(lapse)
    if call('HSET', key, field, to_bytes(digits) .. id) == 0 then return end
    count, is_changed = count + 1, true
    if count > hashes * TO_A_HASH then split() end
  end

  local function stored(digest)
    load_size()
    return count > 0 and call('HGET', place_of(digest))
  end

  -- Remembers a key of an action that has ended: its tool's, or that of the tool which it fell back to.
  function remembered.keep_tool_key(digest, action)
    local tool = digest == action.via_key and action.via or action.tool
    local revision = not (action.key_from or action.via) and action.revision or ''
    store(digest, action, tool, 0, start_of(revision .. '0000'), remembered.key_lapses_at(tool, action.amended_at or action.ended_at))
  end

  -- The week counts from the action's end, or from when the key came to it if that is later.
  function remembered.keep_callers_key(digest, action, came_at)
    local since, before = math.max(action.amended_at or action.ended_at, came_at or 0), digest ~= action.caller_key and stored(digest)
    if before and select(3, read_value(before)) == action.id then since = math.max(since, lapses_at(before) - remembered.CALLERS_KEY_FOR) end
    store(digest, action, action.tool, IS_CALLERS, time_digits(since), since + remembered.CALLERS_KEY_FOR)
  end

  -- Forgets the key, if it is remembered for this action.
  function remembered.forget(digest, id)
    local value = digest and stored(digest)
    if not value or select(3, read_value(value)) ~= id then return end
    count, is_changed = count - call('HDEL', place_of(digest)), true
  end

  local ERROR = {code = 'no_longer_kept', message = 'An earlier call with this key did not succeed. Its error is no longer kept.'}
  local ERROR_IN_DOUBT = {code = ERROR.code, message = ERROR.message .. ' It may have taken effect.'}

  -- The action that a remembered key leads to, or its stub.
  function remembered.holder(digest)
    local value = stored(digest)
    if not value or (lapses_at(value) or math.huge) <= now then return nil end
    local digits, flags, id = read_value(value)
    local stub = actions.load(id) or {id = id, order = 0, attempts = 0, purged = true, remembered = now, input = actions.NO_INPUT}
    if not stub.remembered then return stub end
    local code = tonumber(sub(digits, 2, 2), 16)
    local status, doubt = STATUSES[code % WAS_CHANGED], has(flags, IN_DOUBT) or nil
    stub.changed = has(code, WAS_CHANGED) and remembered.CHANGES or nil
    stub.remembered, stub.status, stub.doubt, stub.tool = now, status, doubt, tool_of(sub(digits, 3, 10)) or '?'
    stub.ended_at, stub.submitted_at, stub.revision = time_at(digits, 11), time_at(digits, 11), sub(digits, 23, 30)
    stub.fingerprint, stub.judged = sub(digits, 35, 46), {stated = sub(digits, 47, 58)}
    stub.idempotency_key = has(flags, HAS_PROVIDER_KEY) and sub(digits, 59, 90) or nil
    if status == 'succeeded' then stub.output = actions.NO_OUTPUT else stub.error = doubt and ERROR_IN_DOUBT or ERROR end
    return stub
  end

  -- Gives a stub to whoever has come for it first. It must be saved afterwards.
  function remembered.hand_to(stub, caller)
    if not stub.planner then stub.planner, stub.tenant = caller.planner, caller.tenant end
  end

  follow_ups.on('joined', function(holder, item)
    if holder.remembered then remembered.hand_to(holder, item.action) end
  end)

  -- Has the keys looked through, since a tool's `key_for` may have changed.
  function remembered.review()
    if meta.remembered then note_lapse(now) end
  end

  -- These three give a torn ledger back what it knew of the hashes. If the last of those is lost, the rest are still in place.
  function remembered.note_tool(tool) code_of(tool) end

  function remembered.note_hash(number)
    load_size()
    hashes, count, is_changed = math.max(hashes, number + 1), math.max(count, 1), true
  end

  function remembered.recount()
    load_size()
    count, is_changed = 0, true
    for number = 0, hashes - 1 do count = count + call('HLEN', hash_key(number)) end
  end

  -- Drops the keys that have lapsed, a few hashes at a time.
  function timers.remembered(from)
    load_size()
    local till = math.min(hashes, from + HASHES_TO_A_STEP)
    for number = from + 0, till - 1 do
      local flat, lapsed = call('HGETALL', hash_key(number)), {}
      for i = 1, #flat, 2 do
        local at = lapses_at(flat[i + 1])
        if at and at <= now then lapsed[#lapsed + 1] = flat[i] else note_lapse(at) end
      end
      if lapsed[1] then count, is_changed = count - call('HDEL', hash_key(number), unpack(lapsed)), true end
    end
    if till < hashes then set_due('remembered', whole(till), now + STEP_PAUSE) end
    return 3 * (till - from)
  end

  on_reply(function()
    if is_changed then set_meta('remembered', whole(count > 0 and hashes or 1) .. ' ' .. whole(count)) end
    -- Rounded up to a day, so that keys which lapse one after the other do not set off a pass each.
    if sweep_at then call('ZADD', prefix .. 'due', 'LT', whole(math.ceil(sweep_at / DAY) * DAY), 'remembered 0') end
  end)
end

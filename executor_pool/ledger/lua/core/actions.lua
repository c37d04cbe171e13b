--@include server
--@include follow_ups
-- An action's record and its payloads. `record.py` declares the record's fields and their codes.
--
-- `action:<id>` is a string of up to three lines: the record as JSON under its codes, then the input
-- and the output if they are small. `payload:<id>` is a hash of the other opaque texts: a large
-- `input` or `output`; `shown_input` and `shown_output` where masking differs; `checkpoint`,
-- `progress`, and the attempts' reports. A call that joined another leaves ">" and that one's id.

local actions = {SMALL = 4096, NO_OUTPUT = '{"notice":"The call succeeded. Its output is no longer kept."}',
  NO_INPUT = '{"arguments":null,"masked":true}'}
do
  local NAMES, UNSTORED = {}, {id = true, input = true, output = true}
  for name, code in pairs(CODES) do NAMES[code] = name end
  local ACTION, find, sub = prefix .. 'action:', string.find, string.sub
  local loaded
  on_begin(function() loaded = {} end)

  function actions.key(id) return ACTION .. id end
  function actions.payload_key(id) return prefix .. 'payload:' .. id end

  -- The record as JSON. A field of a later release passes through, under "?" and its code.
  local packed = {}  -- used again and again, since growing a table costs as much as filling it
  function actions.pack(action)
    for code in next, packed do packed[code] = nil end
    for name, value in next, action do
      local code = CODES[name]
      if code then
        packed[code] = value
      elseif not UNSTORED[name] then
        packed[string.match(name, '^%?(.*)') or error('record.py declares no field ' .. name)] = value
      end
    end
    return encode(packed)
  end

  local function unpack_action(id, text)
    local record_end = find(text, '\n', 1, true)
    local input_end = record_end and find(text, '\n', record_end + 1, true)
    local record = input_end and decode(sub(text, 1, record_end - 1))
    if not record then return nil end
    -- Naming the usual fields makes the table large enough at once.
    local action = {id = id, tool = nil, planner = nil, status = nil, order = nil, attempts = nil, submitted_at = nil,
      revision = nil, fingerprint = nil, waiter = nil, worker = nil, lease = nil, effect = nil, started_at = nil,
      first_started_at = nil, key = nil, caller_key = nil, idempotency_key = nil,
      input = input_end > record_end + 1 and sub(text, record_end + 1, input_end - 1) or nil,
      output = #text > input_end and sub(text, input_end + 1) or nil}
    for code, value in next, record do action[NAMES[code] or '?' .. code] = value end
    return action
  end

  -- The action, or else the id of the one that this call joined. A call has one table for each action.
  function actions.load_or_joined(id)
    if loaded[id] then return loaded[id] end
    local text = call('GET', ACTION .. id)
    if not text then return nil end
    if string.byte(text) == 62 then return nil, string.sub(text, 2) end
    loaded[id] = unpack_action(id, text)
    return loaded[id]
  end

  function actions.load(id) return id and (loaded[id] or actions.load_or_joined(id)) or nil end

  -- The same, without the stub that stands for an action which has gone: see remembered.lua.
  function actions.load_whole(id)
    local action = actions.load(id)
    return action and not action.remembered and action or nil
  end

  -- Reads many with one command, for `load` to find.
  function actions.prefetch(ids)
    if #ids < 2 then return end
    local keys = roomy()
    for i = 1, #ids do keys[i] = ACTION .. ids[i] end
    local texts = call('MGET', unpack(keys))
    for i = 1, #ids do
      local id, text = ids[i], texts[i]
      if text and not loaded[id] then loaded[id] = unpack_action(id, text) end
    end
  end

  -- Whether it has waited for a person, a time or a webhook. Its caller may then be long gone when it ends.
  function actions.has_waited(action) return action.asked or action.start_at or action.deferred or action.waited end

  local function lifetime(action)
    if action.status == 'unknown' then return config.keep_unknown end
    local waited = actions.has_waited(action) and config.keep_waited or 0
    if action.status == 'failed' then return math.max(config.keep_failed, waited) end
    local is_keyed = action.caller_key or action.via_key or (action.tool_key and not action.cached)
    return math.max(is_keyed and config.keep_keyed or config.keep_succeeded, action.cached or 0, waited)
  end

  -- For how many more milliseconds its status keeps an action that has ended.
  function actions.time_left(action)
    if action.remembered then return whole(math.max(1, action.remembered + config.keep_succeeded - now)) end
    return whole(math.max(1, (action.amended_at or action.ended_at) + lifetime(action) - now))
  end

  -- The same, or nil while it is open or outstanding, or a run keeps it.
  function actions.expiry(action) return action.ended_at and not (action.pins or action.outstanding) and actions.time_left(action) or nil end

  -- Stores the record, and returns its JSON.
  function actions.save(action)
    local record, left = actions.pack(action), actions.expiry(action)
    local text = record .. '\n' .. (action.input or '') .. '\n' .. (action.output or '')
    if left then call('SET', ACTION .. action.id, text, 'PX', left) else call('SET', ACTION .. action.id, text) end
    loaded[action.id] = action
    if action.followed then follow_ups.announce('saved', action) end
    return record
  end

  function actions.payload(action, name)
    return action[name] or action.spilled and call('HGET', actions.payload_key(action.id), name) or nil
  end

  -- Replaces a payload. The record must be saved afterwards.
  function actions.set_payload(action, name, text)
    if not (text or action.spilled or action[name]) then return end
    local is_inline = text and UNSTORED[name] and #text <= actions.SMALL and not string.find(text, '\n', 1, true)
    if UNSTORED[name] then action[name] = is_inline and text or nil end
    if text and not is_inline then
      call('HSET', actions.payload_key(action.id), name, text)
      action.spilled = true
    elseif action.spilled and call('HDEL', actions.payload_key(action.id), name) == 1 then
      action.spilled = call('EXISTS', actions.payload_key(action.id)) == 1 or nil  -- so that a loss of the hash shows
    end
    if text then server.note_stored(#text) end
  end

  function actions.delete(action)
    call('UNLINK', actions.key(action.id), actions.payload_key(action.id))
    loaded[action.id] = nil
  end
end

--@include lanes
--@include reserve
-- Whether a tool may start at all: its pause, its circuit breaker, Redis's replicas, and room for its outputs.
--
-- `health` holds {paused, output_bytes, failures, open_till, trips, probe} for each tool that is not
-- simply well. With `breaker_per`, the last four are in `breaker:<tool>|<circuit>` for each key.

local health = {}
do
  local LONGEST_OPENING = 12  -- times the first
  local LOOK_AGAIN = 250      -- ms, for what waits on a probe, a replica or memory
  local MOST_DIVERTED = 50
  local LARGE_OUTPUT, LARGEST_OUTPUT = 16384, 1048576
  -- Large outputs stop well short of the share at which submits are refused, so that small calls go on.
  local MEMORY_SHARE, MEMORY_SHARE_OF_ONE = 0.6, 0.7
  local HELD_OUTPUT, MEMORY_SHARE_OF_HELD = 65536, 0.9

  local function is_keyed(circuit) return string.find(circuit, '|', 1, true) end
  local function circuit_of(action) return action.circuit and lanes.tool_of(action) .. '|' .. action.circuit or action.via or action.tool end

  health.of = per_call(function(circuit)
    return decode(is_keyed(circuit) and call('GET', prefix .. 'breaker:' .. circuit) or call('HGET', prefix .. 'health', circuit)) or {}
  end)

  function health.breaker_of(action) return health.of(circuit_of(action)) end

  function health.save(circuit)
    local state = health.of(circuit)
    if is_keyed(circuit) then
      call('SET', prefix .. 'breaker:' .. circuit, encode(state), 'PX', next(state) and whole(math.max(0, (state.open_till or 0) - now) + DAY) or '1')
    elseif next(state) then
      call('HSET', prefix .. 'health', circuit, encode(state))
    else
      call('HDEL', prefix .. 'health', circuit)
    end
  end

  -- Remembers about the largest of a tool's recent outputs, if that is large.
  local function note_output(tool, bytes)
    local state = health.of(tool)
    if bytes < LARGE_OUTPUT and not state.output_bytes then return end
    bytes = math.max(bytes, math.floor(0.9 * (state.output_bytes or 0)))
    state.output_bytes = bytes >= LARGE_OUTPUT and bytes or nil
    health.save(tool)
  end

  -- Whether an attempt's output is stored now. If `may_put_off`, its worker holds a large one until there is room.
  function health.takes_output(action, bytes, may_put_off)
    note_output(lanes.tool_of(action), bytes)
    if bytes < LARGE_OUTPUT then return true end
    if may_put_off and bytes > HELD_OUTPUT and not reserve.has_room(MEMORY_SHARE_OF_HELD, bytes, action.id) then return false end
    reserve.use(bytes, action.id)
    return true
  end

  local have_returned = cached(function() return {} end)
  local is_new = per_call(function(tool)
    local known = have_returned('')
    known[tool] = known[tool] or journal.counted(tool, 'attempts') > 0
    return not known[tool]
  end)

  -- Whether the outputs of `count` more attempts might not fit. A tool that has yet to return may return the most.
  local function lacks_memory(tool, count)
    if select(2, server.memory()) == 0 then return false end
    local known = health.of(tool).output_bytes
    local bytes = known or (is_new(tool) and LARGEST_OUTPUT)
    if not bytes then return false end
    local running = journal.counted(tool, 'running') - journal.counted(tool, 'hold_deferred') - journal.counted(tool, 'hold_poll') + count
    if running == 1 then return known and not reserve.has_room(MEMORY_SHARE_OF_ONE, known) end
    return server.would_pass(MEMORY_SHARE, running * bytes)
  end

  -- Whether the breaker's probe waits for this call, and so could not end without it.
  local function is_part_of_probe(action, breaker)
    local outer = breaker.probe and action.awaited and actions.load(action.parent)
    return outer and (outer.id == breaker.probe or is_part_of_probe(outer, breaker))
  end

  -- 'paused', 'breaker', 'replicas' or 'memory' while `count` calls like this one may not start.
  function health.obstacle(action, count)
    local tool, breaker = lanes.tool_of(action), health.breaker_of(action)
    if health.of(tool).paused then return 'paused' end
    if breaker.open_till and (breaker.open_till > now or breaker.probe or count > 1) and not is_part_of_probe(action, breaker) then
      return 'breaker'
    end
    if server.is_cut_off() and (catalog.rules(tool) or NONE).effect ~= 'read' then return 'replicas' end
    if lacks_memory(tool, count) then return 'memory' end
  end

  -- A tool with a fallback stays in sight of claims, which hand its new calls on. Only the lanes
  -- that cannot fall back are parked, as are those of one key's breaker.
  function health.park(action, reason)
    local tool, breaker = lanes.tool_of(action), health.breaker_of(action)
    local contender, till = tool, reason ~= 'paused' and now + LOOK_AGAIN
    if reason == 'breaker' then
      till = not breaker.probe and breaker.open_till
      if action.circuit or catalog.rules(tool).fallback then contender, till = lanes.of(action), till or now + LOOK_AGAIN end
    end
    lanes.park(contender, {reason = reason})
    if till then set_due('tool', contender, till) end
  end

  -- Shows claims the calls that wait on a keyed limit of a broken tool, so that they fall back.
  function timers.divert(tool)
    local some = health.of(tool).open_till and call('SRANDMEMBER', prefix .. 'divertible:' .. tool, MOST_DIVERTED) or NONE
    for _, lane in ipairs(some) do lanes.unpark(lane) end
    if #some == MOST_DIVERTED then set_due('divert', tool, now) end
    return #some
  end

  -- The first start after an opening is the probe.
  function health.is_probe(action)
    local state = health.breaker_of(action)
    return state.open_till and state.open_till <= now and not state.probe
  end

  function health.started(action)
    local state = health.breaker_of(action)
    if not state.open_till or state.probe then return end
    state.probe = action.id
    health.save(circuit_of(action))
  end

  -- `verdict` is 'well', 'ill', or nil where the attempt says nothing about the provider.
  function health.record(action, verdict)
    local tool, state = lanes.tool_of(action), health.breaker_of(action)
    local breaker, probed = (catalog.rules(tool) or NONE).breaker, state.probe == action.id
    -- Once open, only the probe counts: attempts that began earlier are old news.
    if state.open_till and not probed then return end
    if not probed and not (verdict == 'ill' and breaker) and not (verdict and state.failures) then return end
    state.probe = nil
    if verdict == 'well' or not breaker then
      state.failures, state.open_till, state.trips = nil, nil, nil
    elseif verdict == 'ill' then
      state.failures = (state.failures or 0) + 1
      if state.failures >= breaker.failures then
        state.open_till = now + breaker.ms * math.min(LONGEST_OPENING, 2 ^ (state.trips or 0))
        state.trips = (state.trips or 0) + 1
        journal.count(tool, 'breaker_trips', 1)
        if catalog.rules(tool).fallback then set_due('divert', tool, now) end
      end
    end
    health.save(circuit_of(action))
    if not action.circuit and (probed or state.open_till) then lanes.unpark(tool) end
  end
end

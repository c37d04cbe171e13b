--@include lanes
-- Whether a tool may start at all: its pause and its circuit breaker.
-- `health` holds {paused, failures, open_till, trips, probe} for each tool that is not simply well.

local health = {}
do
  local LONGEST_OPENING = 12  -- times the first
  local LOOK_AGAIN = 250      -- ms, for a lane that waits on a probe
  local MOST_DIVERTED = 50
  health.of = memo(function(tool) return decode(call('HGET', prefix .. 'health', tool)) or {} end)

  function health.save(tool)
    local state = health.of(tool)
    if next(state) then call('HSET', prefix .. 'health', tool, encode(state)) else call('HDEL', prefix .. 'health', tool) end
  end

  -- 'paused' or 'breaker' while the tool may start nothing.
  function health.hold(tool)
    local state = health.of(tool)
    if state.paused then return 'paused' end
    if state.open_till and (state.open_till > now or state.probe) then return 'breaker' end
  end

  -- A tool with a fallback stays in sight of claims, which hand its new calls on. Only the lanes
  -- that cannot fall back are parked.
  function health.park(action, reason)
    local tool = lanes.tool_of(action)
    local waiter, till = tool, reason == 'breaker' and not health.of(tool).probe and health.of(tool).open_till or nil
    if reason == 'breaker' and catalog.rules(tool).fallback then waiter, till = lanes.of(action), till or now + LOOK_AGAIN end
    lanes.park(waiter, {reason = reason})
    if till then set_due('tool', waiter, till) end
  end

  -- Shows claims the calls that wait on a keyed limit of a broken tool, so that they fall back.
  function health.divert(tool)
    local some = health.of(tool).open_till and call('SRANDMEMBER', prefix .. 'divertible:' .. tool, MOST_DIVERTED) or {}
    for _, lane in ipairs(some) do lanes.unpark(lane) end
    if #some == MOST_DIVERTED then set_due('divert', tool, now) end
    return #some
  end

  -- The first start after an opening is the probe.
  function health.started(tool, action)
    local state = health.of(tool)
    if not state.open_till then return end
    state.probe = action.id
    health.save(tool)
  end

  -- `verdict` is 'well', 'ill', or nil where the attempt says nothing about the provider.
  function health.record(tool, action, verdict)
    local state, breaker = health.of(tool), (catalog.rules(tool) or {}).breaker
    local probed = state.probe == action.id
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
    health.save(tool)
    if probed or state.open_till then lanes.unpark(tool) end
  end
end

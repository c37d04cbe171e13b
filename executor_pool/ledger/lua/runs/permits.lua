--@include gates
--@include leases
-- How a request to a model passes the same gates as a call. A step action has a permit for one request at a time.
-- It gets that when it is claimed, if it has waited in a lane, or else when its driver asks.
-- `uses` is a list of `ModelUse`: see planner_client/ledger/loops.py. The record must be saved after these functions.

local permits = {SUFFIX = '/model'}
do
  local START_WITHIN = 250  -- ms in which the request is taken to reach its provider

  local function short_digest(text) return string.sub(redis.sha1hex(text), 1, 12) end

  -- Gives a step action these limits, or none, and the lane of its tenant's steps that wait at the same gates.
  function permits.describe(step, uses)
    local keys = {}
    step.limits, step.uses = uses and {}, uses and {}
    for i, use in ipairs(uses or NONE) do
      step.limits[i], step.uses[use.name] = use.name, {key = use.key, weight = use.weight}
      put(keys, use.name, use.key)
    end
    step.lane = (step.tenant and short_digest(step.tenant) .. '~' or '') .. (keys[1] and short_digest(encode(keys)) or '')
  end

  -- A weight is an estimate, so one that is too large for a window waits for an empty window.
  local function passes_of(step)
    for name, use in pairs(step.uses) do
      for _, window in ipairs(catalog.limit(name).windows) do use.weight = math.min(use.weight, window.count) end
    end
    return gates.of(step)
  end

  -- Parks it at the first gate that it cannot pass, and says whether it did.
  function permits.block(step) return gates.block(step, passes_of(step)) end

  -- Whether a running step action can pass now, without overtaking one that waits.
  function permits.has_way(step)
    local waiting = {tool = step.tool .. permits.SUFFIX, planner = step.planner, lane = step.lane}
    for _, pass in ipairs(passes_of(step)) do
      local ahead = pass.gate.limit_key == '' and 'turns:' .. waiting.tool or 'lane:' .. lanes.of(waiting)
      if call('EXISTS', prefix .. ahead) == 1 then return false end
    end
    return gates.have_room_for({step})
  end

  function permits.grant(step, name)
    leases.hold(step.lease, step.id, gates.take(step, passes_of(step), now + START_WITHIN))
    gates.leave_lines(step)
    step.permit = name
    server.replicate()  -- a failover that forgot this start would overrun the limit
  end

  -- Whether it has a permit from its claim for these very gates. That then counts from now, under this name.
  function permits.use_claimed(step, uses, name)
    if step.permit ~= 'claimed' or #uses ~= #step.limits then return false end
    for _, use in ipairs(uses) do
      if not step.uses[use.name] or step.uses[use.name].key ~= use.key then return false end
    end
    gates.recount(step, now + START_WITHIN)
    step.permit = name
    return true
  end

  -- Ends the permit. `weights` are the request's true ones, by limit. Without them the estimates stand.
  function permits.settle(step, weights)
    if step.permit == 'claimed' then gates.correct(step, function() return 0 end) end  -- no request was made
    if weights then gates.correct(step, function(name) return weights[name] end) end
    local shares = step.permit and decode(leases.held_by(step.lease)[step.id])
    if shares then
      gates.give_back_shares(step.id, step.lease, shares)
      leases.hold(step.lease, step.id)
    end
    step.permit, step.logged, step.start_by = nil, nil, nil
  end

  -- For a step action that stops running.
  function permits.give_up(step)
    permits.settle(step)
    gates.leave_lines(step)
  end

  -- The workers' figures for a limit win over an agent's. Among agents' figures, the latest to be published do.
  function permits.publish(use)
    local before = call('HGET', prefix .. 'limits', use.name)
    if before == use.figures or (before and not (use.is_new and decode(before).model)) then return end
    call('HSET', prefix .. 'limits', use.name, use.figures)
    new_version()
  end
end

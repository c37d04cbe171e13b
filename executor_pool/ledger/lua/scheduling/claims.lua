--@include credentials
--@include leases
--@include review
--@include ordered
--@include programs
--@include webhooks
-- A claim: starting actions for one worker, under one lease. `fairness.lua` chooses them.

local claims = {}
do
  local MOST_STEPS, MOST_READS, MOST_BYTES = 128, 400, 4194304
  local SPARE_SHARE = 2  -- a tool with this many calls on a worker gets none of its spare slots
  local CARE = {read = 1, idempotent = 2, write = 3}
  local claim, pieces, leased, bytes

  -- `asked` is a worker's `ClaimRequest`: see work.py. A planner's process also names its `ready_set` and the tools
  -- that it `serves`, and has a `consider` of its own.
  function claims.open(asked)
    claim, pieces, leased, bytes = asked, roomy(), {}, 0
    pieces[1] = ',"claimed":['
    claims.count, claims.steps, claims.ready_set, claims.has_more = 0, 0, asked.ready_set or 'ready', false
  end

  function claims.served_as(tool)
    if claim.serves then return claim.serves[tool] end
    return catalog.served_as(request.group, tool)
  end

  -- Work that could start is left for the next claim.
  function claims.leave_behind()
    claims.has_more = true
    if request.group then wake.group(request.group) end
  end

  -- For a `consider` that has started an action, and replies with so many bytes about it.
  function claims.count_start(size) claims.count, bytes = claims.count + 1, bytes + size end

  -- How many more calls of the tool the worker has slots for.
  function claims.slots_for(tool)
    local free = claim.slots - claims.count
    if claim.saturated and claim.saturated[tool] then return 0 end
    return math.max(free - claim.spare, math.min(free, SPARE_SHARE - (claim.running[tool] or 0)))
  end

  function claims.has_room()
    return claims.count < claim.slots and claims.steps < MOST_STEPS and windows.reads < MOST_READS and bytes < MOST_BYTES
  end

  local memory_of = per_call(function(ref)
    local memory = hash('run-memory:' .. ref)
    return next(memory) and encode(memory)
  end)

  -- Adds a member to the latest item of the reply, unless there is no value.
  local function add(opening, json)
    if not json then return end
    local length = #pieces
    pieces[length + 1], pieces[length + 2], bytes = opening, json, bytes + #json
  end

  local function add_for_review(action)
    put(pieces, ',"review":', 'true')
    put(pieces, ',"shown_input":', actions.payload(action, 'shown_input'))
    local others = releases.demands(lanes.tool_of(action))
    put(pieces, ',"others":', others.terms and '{"terms":' .. encode(others.terms) .. member('specs', others.specs) .. '}')
    local rival = action.unjudged and actions.load(action.unjudged.rival or action.resumes or action.key_from)
    add(',"rival":', rival and views.for_pool(rival, member('input', actions.payload(rival, 'input'))))
  end

  local function hand_over(action, record, for_review)
    local source = action.callback_of and webhooks.source_of(action) or action
    put(pieces, pieces[2] and '},{"id":"' or '{"id":"', action.id)
    add('","action":', record)
    add(',"input":', actions.payload(source, 'input'))
    if source.spilled then add(',"checkpoint":', actions.payload(source, 'checkpoint')) end
    if action.callback_of then add(',"callback":', actions.payload(action, 'callback')) end
    if action.run then add(',"memory":', memory_of(action.run)) end
    if for_review then return add_for_review(action) end
    if action.user then put(pieces, ',"credential":', credentials.for_attempt(action)) end
    -- A failover that forgot this start would repeat the write, or overrun the limit.
    if action.effect ~= 'read' or action.logged or leased[#leased] ~= '' then server.replicate(true) end
  end

  -- Where the catalog and this worker's code disagree, the more careful effect holds.
  local function effect_of(tool)
    local published, own = catalog.rules(tool).effect, claims.served_as(tool).effect
    return CARE[own] > CARE[published] and own or published
  end

  local function start(action, tool, passes)
    if lifecycle.deadline(action) then clear_due('expire', action.id) end
    lifecycle.set_status(action, 'running')
    action.attempts, action.effect = action.attempts + (action.deferred and 0 or 1), effect_of(tool)
    if action.cancel then action.cancel.told = true end
    action.lease, action.worker, action.started_at = claim.lease, request.worker, now
    if not action.first_started_at then
      action.first_started_at = now
      if action.run or action.accounts or action.tenant then budgets.note_start(action) end
      journal.count(tool, 'wait_ms', now - math.max(action.submitted_at, action.start_at or 0))
    end
    past.note_start(action)
    local shares = gates.take(action, passes, now + claim.margin)
    health.started(action)
    put(leased, action.id, shares and encode(shares) or '')
    claims.count, claim.running[tool] = claims.count + 1, (claim.running[tool] or 0) + 1
    local record = actions.save(action)
    journal.add('started', action, record)
    hand_over(action, record)
  end

  -- The policy, the limits and the catalog may all have changed while the action waited.
  local function refusal(action, tool)
    if not catalog.rules(tool) then return {code = 'unknown_tool', message = 'The tool ' .. tool .. ' was retired.'} end
    if action.deferred then return nil end  -- its work has begun, and must be seen to its end
    if (action.doubt or (action.key_from and not (action.replay_of or action.resumes))) and effect_of(tool) == 'write' then
      return {code = 'tool_changed', message = 'The tool ' .. tool .. ' is no longer safe to repeat.'}
    end
    return not action.internal and policy.refusal(action.planner, runs.chain(not action.read_shared and action.run), tool, effect_of(tool), action.cleanup)
      or catalog.oversized(tool, action.uses) or ((action.run or action.accounts or action.tenant) and budgets.refusal_at_start(action))
  end

  -- Deals with the first action of a lane. Returns false if the lane can go no further.
  -- With `has_way`, its tool's health and its gates are known to let it pass.
  function claims.consider(action, has_way)
    if not action or action.status ~= 'queued' or action.hold or lifecycle.expire_if_late(action) then return true end
    if claim.consider then return claim.consider(action) end
    if action.of_program and programs.withdraw_if_stopped(action) then return true end
    local tool = lanes.tool_of(action)
    local error = refusal(action, tool)
    if error then
      lifecycle.refuse(action, error)
      return true
    end
    if review.is_needed(action, catalog.rules(tool), claims.served_as(tool)) then
      review.begin(action, request.lease_ms)
      hand_over(action, actions.pack(action), true)
      return true
    end
    if action.rulings and rulings.ask(action) then  -- a further rule asks, for another role
      journal.add('held', action, actions.save(action))
      follow_ups.announce('awaits_approval', action)
      return true
    end
    if action.lines and ordered.blocker(action) then  -- a call that was judged again has come before it
      holds.release(action)
      return true
    end
    local obstacle = not has_way and health.obstacle(action, 1)
    if obstacle == 'breaker' and outcomes.fall_back(action, {}) then
      return true
    elseif obstacle then
      if not action.express then health.park(action, obstacle) end  -- such a call has no lane
      return false
    end
    local passes = gates.of(action)
    if not has_way and gates.block(action, passes) then return false end
    start(action, tool, passes)
    return true
  end

  -- Hands over calls that wait for a worker to work out their values. They take no slot.
  function claims.take_unjudged()
    if (meta.unjudged or 0) + 0 == 0 or claim.slots == 0 then return end
    unjudged.take(claims.served_as, function(action, queue)
      if bytes > MOST_BYTES / 2 then return false end
      review.begin(action, request.lease_ms, queue)
      hand_over(action, actions.pack(action), true)
      return true
    end)
  end

  -- Hands over again what this lease has started, if the request was sent before. Says whether it was.
  function claims.repeat_earlier()
    local ids = call('HKEYS', prefix .. 'lease:' .. claim.lease)
    for _, id in ipairs(ids) do
      local action = actions.load(id)
      if action and action.status == 'running' and action.lease == claim.lease then hand_over(action, actions.pack(action)) end
    end
    return #ids > 0
  end

  -- Returns the pieces of the reply's member `claimed`.
  function claims.close()
    if #leased > 0 then
      call('HSET', prefix .. 'lease:' .. claim.lease, unpack(leased))
      call('ZADD', prefix .. 'leases', whole(now + request.lease_ms), claim.lease)
    end
    if (claim.saturated or claim.spare > 0 and claims.count + claim.spare >= claim.slots) and (meta.crowded_till or 0) + 0 < now + SECOND then
      set_meta('crowded_till', now + 2 * SECOND)
    end
    pieces[#pieces + 1] = #pieces > 1 and '}],"salt":"' .. setting('salt') .. (config.files_url and '","has_store":true' or '"') or ']'
    return pieces
  end
end

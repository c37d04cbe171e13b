--@include hooks
--@include ordered
-- Calls that a tool makes. An inner call is kept for as long as the outer one may run again.
--
-- One that the outer call waits for must not wait for what the outer call holds. So it `borrows` the
-- outer calls' concurrency shares and places in ordered lines. If it borrows, or is of the same tool as
-- an outer call, it stands in `express`, which claims look at first, and not in a lane.

local inner = {}
do
  local DEEPEST = 8
  local MOST_KEEPERS = 128

  -- An outer call pins its inner calls as a run does, under a ref that no run can have.
  function inner.keeper(id) return '/' .. id end

  -- What its inner calls' keys are made from: the provider key and the planner of the call that began the work.
  function inner.lineage_of(action)
    return action.lineage or {key = action.idempotency_key or action.id, planner = action.planner}
  end

  local function outer_calls(action, parent)
    local chain, outer = {}, actions.load(parent or action.parent)
    while outer and #chain <= DEEPEST do chain[#chain + 1], outer = outer, actions.load(outer.parent) end
    return chain
  end

  function inner.is_within(action, other)
    for _, outer in ipairs(outer_calls(action)) do
      if outer == other then return true end
    end
  end

  -- The gates whose concurrency it takes up. Calls that run apart after lost workers have one of their own.
  local function gate_names(action)
    local names = {['|suspects'] = action.suspect or nil}
    for _, name in ipairs((catalog.rules(lanes.tool_of(action)) or {limits = NONE}).limits) do
      if catalog.limit(name).concurrency then names[name .. '|' .. (((action.uses or NONE)[name] or NONE).key or '')] = true end
    end
    return names
  end

  -- Works out what a call borrows from the outer calls that wait for it. Returns an error if they cannot wait.
  local function borrow(action, chain)
    local tool = lanes.tool_of(action)
    local needed, is_isolated = gate_names(action), (catalog.rules(tool) or NONE).killed_after
    for _, outer in ipairs(chain) do
      if is_isolated and (catalog.rules(lanes.tool_of(outer)) or NONE).killed_after then
        return {code = 'would_deadlock', message = 'An isolated tool holds its process while it waits, so it cannot wait '
          .. 'for another isolated tool. Use ctx.submit, and do not wait for the result.'}
      end
      for name in pairs(gate_names(outer)) do
        action.borrows = action.borrows or needed[name] and {} or nil
        if needed[name] then action.borrows[name] = action.borrows[name] or outer.id end
      end
      action.express = action.express or action.borrows ~= nil or lanes.tool_of(outer) == tool or nil
      if not outer.awaited then break end
    end
  end

  local function terms_of(action) return {tool = lanes.tool_of(action), uses = action.uses, suspect = action.suspect} end

  -- For a call that is in no lane, and now has other gates to pass. It must be saved afterwards.
  function inner.borrow_anew(action)
    local chain, terms = action.awaited and outer_calls(action) or NONE, terms_of(action)
    if not chain[1] or chain[1].ended_at or borrow(terms, chain) or not terms.express then return end
    action.express = true
    ordered.move_behind_lenders(action, terms.borrows or action.borrows)
  end

  local function begin_wait(action, outer_id)
    local is_held_in_line = (action.hold or NONE).reason == 'ordered'
    local terms = terms_of(action)
    local error = inner.is_within({parent = outer_id}, action) and {message = 'A call cannot wait for one that it is part of.'}
      or borrow(terms, outer_calls(action, outer_id))
    if error then return error end
    action.awaited = action.awaited or action.parent == outer_id or nil
    if terms.express then
      local moves = action.status == 'queued' and (is_held_in_line or not action.hold)
      if is_held_in_line then holds.lift(action) elseif moves then lanes.remove(action) end
      action.express = true
      ordered.move_behind_lenders(action, terms.borrows or action.borrows)
      if moves then holds.send_on(action) end
    end
    actions.save(action)
  end

  -- A call that borrows a place in a line must not pass what its outer call has submitted to that line before it.
  -- So the outer call waits for those too. `lent_till` says how far that has been seen to.
  local function bring_earlier_calls(action, outer_id)
    local outer = action.borrows and actions.load(outer_id)
    for _, line in ipairs(outer and action.lines or NONE) do
      local from = (outer.lent_till or NONE)[line] or 0
      if action.borrows[line] and from < action.order then
        outer.lent_till = outer.lent_till or {}
        outer.lent_till[line] = action.order
        actions.save(outer)
        local made = prefix .. 'run-actions:' .. inner.keeper(outer_id)
        for _, id in ipairs(call('ZRANGEBYSCORE', made, '(' .. whole(from), '(' .. whole(action.order))) do
          local earlier = actions.load(id)
          if earlier and earlier.parent == outer_id and not earlier.ended_at and not earlier.awaited and ordered.stands_in(earlier, line) then
            begin_wait(earlier, outer_id)
          end
        end
      end
    end
  end

  -- An outer call begins to wait for an open call that it has submitted earlier, or has joined. Returns an error if it cannot.
  function inner.await(action, outer_id)
    local error = begin_wait(action, outer_id)
    if not error then bring_earlier_calls(action, outer_id) end
    return error
  end

  -- Has an outer call keep an action, which must be saved afterwards. Give `outer` if that is not stored yet.
  function inner.keep(action, outer_id, outer)
    keys.pin(action, inner.keeper(outer_id))
    local stored = not outer and actions.load(outer_id)
    outer = outer or stored
    set_due('inner', outer_id, outer and not outer.ended_at and now + HOUR or now)
    if not outer or outer == NONE or outer.has_inner then return end
    outer.has_inner, outer.lineage = true, inner.lineage_of(outer)
    if stored then actions.save(outer) end
  end

  -- Whether an outer call may run again: it is open or within its own time, or a run or another such call keeps it.
  -- Failed calls that only keep each other may not.
  local function may_run_again(outer)
    local ahead, seen = {outer}, {[outer.id] = true}
    for _, action in ipairs(ahead) do
      if not action.ended_at or action.outstanding or actions.time_left(action) ~= '1' then return true end
      local refs, has_more = keys.keepers(action, MOST_KEEPERS)
      if action.parent and keys.is_pinned_by(action, inner.keeper(action.parent)) then refs[#refs + 1] = inner.keeper(action.parent) end
      for _, ref in ipairs(refs) do
        local id = string.match(ref, '^/(.*)')
        if not id then return true end
        local keeper = not seen[id] and actions.load(id)
        seen[id] = true
        if keeper and keeper.status ~= 'succeeded' then ahead[#ahead + 1] = keeper end
      end
      if has_more or #ahead > MOST_KEEPERS then return now < outer.ended_at + config.keep_unknown + config.keep_failed end
    end
    return false
  end

  function timers.inner(id)
    local outer = actions.load(id)
    if not outer or outer.status == 'succeeded' or not may_run_again(outer) then return timers.run(inner.keeper(id)) end
    local left = outer.ended_at and actions.time_left(outer) + 0 or 1
    set_due('inner', id, now + (left > 1 and left or HOUR))
  end

  hooks.add('parent', {
    -- Its key may be another planner's, by its lineage. That must not hand it what its own planner may not have.
    frees_key = function(item, holder)
      local action, rules = item.action, catalog.rules(item.action.tool)
      local is_forbidden = holder.planner ~= action.planner and rules
        and policy.refusal(action.planner, runs.chain(action.run), action.tool, rules.effect, action.cleanup)
      if is_forbidden then action.caller_key = nil end
      return is_forbidden
    end,
    objects = function(item)
      local chain = outer_calls(item.action)
      if #chain > DEEPEST then return {code = 'too_deep', message = 'Calls nest at most ' .. DEEPEST .. ' deep.'} end
      return item.action.awaited and borrow(item.action, chain)
    end,
    meets = function(item, holder)
      return inner.is_within(item.action, holder)
        and {code = 'would_deadlock', message = "The tool's key belongs to a call that this one is part of."}
    end,
  })

  follow_ups.on('joined', function(holder, item)
    if item.action.parent then inner.keep(holder, item.action.parent) end
  end)

  follow_ups.on('accepted', function(action)
    if not action.parent then return end
    inner.keep(action, action.parent)
    bring_earlier_calls(action, action.parent)
  end)

  follow_ups.on('ended', function(action)
    local outer = action.awaited and actions.has_waited(action) and actions.load(action.parent)
    if not outer or outer.ended_at or outer.waited then return end
    outer.waited = true
    actions.save(outer)
  end)

  follow_ups.on('retained', function(action)
    if action.has_inner then set_due('inner', action.id, now) end
  end)
end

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

  local function keeper_of(id) return '/' .. id end  -- it pins as a run does, and no run has such a ref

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

  function inner.is_part_of_undo(action)
    for _, outer in ipairs(outer_calls(action)) do
      if outer.undoes then return true end
    end
  end

  local function gate_names(action)
    local names = {}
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

  -- An outer call begins to wait for an open call that it has submitted earlier, or has joined.
  function inner.await(action, outer_id)
    local is_held_in_line = (action.hold or NONE).reason == 'ordered'
    local terms = {tool = lanes.tool_of(action), uses = action.uses}
    local error = inner.is_within({parent = outer_id}, action) and {message = 'A call cannot wait for one that it is part of.'}
      or borrow(terms, outer_calls(action, outer_id))
    if error then return error end
    action.awaited = action.awaited or action.parent == outer_id or nil
    if terms.express then
      local moves = action.status == 'queued' and (is_held_in_line or not action.hold)
      if is_held_in_line then holds.lift(action) elseif moves then lanes.remove(action) end
      action.express, action.borrows = true, terms.borrows or action.borrows
      ordered.move_behind_lenders(action)
      if moves then holds.send_on(action) end
    end
    actions.save(action)
  end

  -- For a new inner call, and for an action that one has joined. The record must be saved afterwards.
  function inner.keep(action, outer_id)
    keys.pin(action, keeper_of(outer_id))
    local outer = actions.load(outer_id)
    set_due('inner', outer_id, outer and not outer.ended_at and now + HOUR or now)
    if outer and not outer.has_inner then
      outer.has_inner = true
      actions.save(outer)
    end
  end

  function timers.inner(id)
    local outer = actions.load(id)
    if not outer or outer.status == 'succeeded' then return timers.run(keeper_of(id)) end
    local left = outer.ended_at and actions.time_left(outer) + 0 or 0
    set_due('inner', id, now + math.max(left + SECOND, (outer.pins or not outer.ended_at) and HOUR or 0))
  end

  hooks.add('parent', {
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
    if action.parent then inner.keep(action, action.parent) end
  end)

  follow_ups.on('ended', function(action)
    if action.has_inner then set_due('inner', action.id, now) end
  end)
end

--@include later
--@include lifecycle
-- Ordered limits. `order:<line>` holds the calls of one limit and key that have not been settled, by
-- their place. Only the first may start. A call with `start_at` takes its place when that time comes.
-- An inner call that borrows a line stands right behind its outer call, and need not be first. So it
-- holds the line if it outlasts that call. Those that borrow from one call keep their order in a `subline` of their own.
-- `index:holding` lists the `unknown` calls that hold up a line.

local ordered = {}
do
  local function key_of(line) return 'order:' .. line end

  local ordered_limits = cached(function(tool)
    local names = {}
    for _, name in ipairs((catalog.rules(tool) or {limits = NONE}).limits) do
      if catalog.limit(name).ordered then names[#names + 1] = name end
    end
    return names[1] and names
  end)

  -- A reconcile function must not wait behind the write that it asks about.
  local function takes_turns(action) return not action.internal or action.undoes end

  local function lines_of(action)
    local lines = {}
    for _, name in ipairs(takes_turns(action) and ordered_limits(lanes.tool_of(action)) or NONE) do
      lines[#lines + 1] = name .. '|' .. (((action.uses or NONE)[name] or NONE).key or '')
    end
    return lines
  end

  -- Lets the first call of a line go on.
  local function move_up(line)
    local id = first(key_of(line))
    local head = actions.load(id)
    if id and not head then return set_due('holding', id .. ' ' .. line, now) end
    if head and head.hold and head.hold.reason == 'ordered' then
      holds.lift(head)
      holds.release(head)
    end
  end

  -- Takes a call out of its line that Redis no longer has.
  function timers.holding(name)
    local id, line = string.match(name, '^(%S+) (.*)')
    if actions.load(id) then return end
    call('ZREM', prefix .. key_of(line), id)
    call('ZREM', prefix .. 'index:holding', id)
    move_up(line)
  end

  local function all_lines(action)
    local lines = {unpack(action.lines or NONE)}
    for subline in pairs(action.sublines or NONE) do lines[#lines + 1] = subline end
    return lines
  end

  local function stop_holding(action)
    call('ZREM', prefix .. 'index:holding', action.id)
  end

  local function step_out(action, lines)
    for _, line in ipairs(lines) do call('ZREM', prefix .. key_of(line), action.id) end
    for _, line in ipairs(lines) do move_up(line) end
  end

  local function leave(action)
    local lines = all_lines(action)
    action.lines, action.sublines, action.lent_till = nil, nil, nil
    step_out(action, lines)
  end

  local function lender_of(action, line) return (action.borrows or NONE)[line] end
  local function is_part_of(subline, line) return string.sub(subline, 1, #line + 1) == line .. '\n' end

  local function stand_behind(action, lender_id, line)
    local place = call('ZSCORE', prefix .. key_of(line), lender_id)
    return place and call('ZADD', prefix .. key_of(line), whole(tonumber(place)) .. '.5', action.id)
  end

  -- A borrower stands behind its lender wherever that stands, and must be first only in the lender's subline.
  local function borrow_place(action, line, place)
    local lender_id, sublines = lender_of(action, line), action.sublines or {}
    if not stand_behind(action, lender_id, line) then call('ZADD', prefix .. key_of(line), whole(place), action.id) end
    for subline in pairs((actions.load(lender_id) or NONE).sublines or NONE) do
      if is_part_of(subline, line) and stand_behind(action, lender_id, subline) then sublines[subline] = 'behind' end
    end
    local own = line .. '\n' .. lender_id
    call('ZADD', prefix .. key_of(own), whole(action.order), action.id)
    action.sublines, sublines[own] = sublines, 'own'
  end

  function ordered.join(action, lines, place)
    action.lines = lines
    for _, line in ipairs(lines) do
      if lender_of(action, line) then borrow_place(action, line, place) else call('ZADD', prefix .. key_of(line), whole(place), action.id) end
    end
  end

  -- An undo stands in its run's line of undos, if it has one, and in its tool's ordered lines.
  function ordered.join_as_undo(action, run_ref)
    local lines = lines_of(action)
    lines[#lines + 1] = run_ref and '|' .. run_ref
    if lines[1] then ordered.join(action, lines, action.order) end
  end

  function ordered.stands_in(action, line) return action.lines and call('ZSCORE', prefix .. key_of(line), action.id) end

  -- For a call that has come to borrow from other lenders, or from any.
  function ordered.move_behind_lenders(action, borrows)
    local before = action.borrows or NONE
    action.borrows = borrows
    for _, line in ipairs(action.lines or NONE) do
      if lender_of(action, line) and lender_of(action, line) ~= before[line] then
        local left = {}
        for subline in pairs(action.sublines or NONE) do
          if is_part_of(subline, line) then left[#left + 1], action.sublines[subline] = subline, nil end
        end
        step_out(action, left)
        borrow_place(action, line, action.order)
      end
    end
  end

  local function take_place(action, place)
    local lines = lines_of(action)
    if table.concat(lines, '\n') == table.concat(action.lines or NONE, '\n') then return end
    leave(action)
    if lines[1] then ordered.join(action, lines, place) end
  end

  -- The line in which the action is not first, and who is.
  function ordered.blocker(action)
    for _, line in ipairs(action.lines or NONE) do
      local id = first(key_of(lender_of(action, line) and line .. '\n' .. lender_of(action, line) or line))
      if id and id ~= action.id then return line, id end
    end
  end

  follow_ups.on('accepted', function(action)
    if action.internal or not (action.lines or ordered_limits(lanes.tool_of(action))) then return end
    if action.lines or not later.is_early(action) then take_place(action, action.order) end
  end)

  holds.define('ordered', {keeps = function(action)
    if not action.lines and not action.internal and ordered_limits(lanes.tool_of(action)) then
      set_meta('order', meta.order + 1)
      take_place(action, meta.order)
    end
    if not (action.lines and ordered.blocker(action)) then return false end
    holds.place(action, 'ordered')
    return true
  end})

  follow_ups.on('ended', function(action)
    if not action.lines then return end
    if action.status == 'unknown' and action.undoes and string.sub(action.lines[#action.lines], 1, 1) == '|' then
      step_out(action, {table.remove(action.lines)})  -- the run's other undos need not wait for it
    end
    if action.status == 'unknown' and action.lines[1] then
      call('ZADD', prefix .. 'index:holding', now, action.id)
      return
    end
    if action.amended_at then stop_holding(action) end
    leave(action)
  end)

  -- A replay borrows what its original did, or it would wait for the lender and its other borrowers, which wait for it.
  local function pass_loan(action, replay, line)
    replay.borrows, replay.sublines, replay.express = replay.borrows or {}, replay.sublines or {}, true
    replay.borrows[line] = lender_of(action, line)
    local function take_over(each)
      local place = call('ZSCORE', prefix .. key_of(each), action.id)
      return place and call('ZADD', prefix .. key_of(each), place, replay.id)
    end
    take_over(line)
    for subline, how in pairs(action.sublines or NONE) do
      if is_part_of(subline, line) and take_over(subline) then replay.sublines[subline] = how end
    end
  end

  -- The replay of an `unknown` write takes its place. It has that place in all of its own lines, or
  -- two calls could each stand before the other.
  follow_ups.on('replayed', function(action, replay)
    if not action.lines then return end
    for _, line in ipairs(action.lines) do
      local place = call('ZSCORE', prefix .. key_of(line), action.id)
      if place and not replay.first_started_at and call('ZSCORE', prefix .. key_of(line), replay.id) then
        for _, own in ipairs(replay.lines) do call('ZADD', prefix .. key_of(own), place, replay.id) end
      end
    end
    for _, line in ipairs(replay.hold and not replay.first_started_at and action.lines or NONE) do
      local shares_line = ordered.stands_in(action, line) and ordered.stands_in(replay, line)
      if shares_line and lender_of(action, line) and not lender_of(replay, line) then pass_loan(action, replay, line) end
    end
    stop_holding(action)
    leave(action)
  end)

  -- The lines that have been held up for longest, as {limit, key, action_id, since, behind}.
  function ordered.stuck(most)
    local found, holding = {}, call('ZRANGE', prefix .. 'index:holding', 0, most - 1, 'WITHSCORES')
    for i = 1, #holding, 2 do
      for _, line in ipairs((actions.load(holding[i]) or NONE).lines or NONE) do
        local limit, key = string.match(line, '^([^|]*)|(.*)')
        found[#found + 1] = {limit = limit, key = key ~= '' and key or nil, action_id = holding[i],
          since = tonumber(holding[i + 1]), behind = call('ZCARD', prefix .. key_of(line)) - 1}
      end
    end
    return found
  end
end

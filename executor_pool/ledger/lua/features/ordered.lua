--@include later
--@include lifecycle
-- Ordered limits. `order:<line>` holds the calls of one limit and key that have not been settled, by
-- their place. Only the first may start. A call with `start_at` takes its place when that time comes.
-- An inner call that borrows a line stands right behind its outer call, and need not be first. So it
-- holds the line if it outlasts that call.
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

  local function lines_of(action)
    local lines = {}
    for _, name in ipairs(not action.internal and ordered_limits(lanes.tool_of(action)) or NONE) do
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

  -- An `unknown` call may be forgotten without ever being settled, and nothing else would tell its lines.
  function timers.holding(name)
    local id, line = string.match(name, '^(%S+) (.*)')
    if actions.load(id) then return set_due('holding', name, now + HOUR) end
    call('ZREM', prefix .. key_of(line), id)
    call('ZREM', prefix .. 'index:holding', id)
    move_up(line)
  end

  local function stop_holding(action)
    call('ZREM', prefix .. 'index:holding', action.id)
    for _, line in ipairs(action.lines) do clear_due('holding', action.id .. ' ' .. line) end
  end

  local function leave(action)
    local lines = action.lines
    action.lines = nil
    for _, line in ipairs(lines or NONE) do
      call('ZREM', prefix .. key_of(line), action.id)
      move_up(line)
    end
  end

  local function lender_of(action, line) return (action.borrows or NONE)[line] end

  function ordered.join(action, lines, place)
    action.lines = lines
    for _, line in ipairs(lines) do
      local lent = lender_of(action, line) and call('ZSCORE', prefix .. key_of(line), lender_of(action, line))
      call('ZADD', prefix .. key_of(line), lent and whole(tonumber(lent)) .. '.5' or whole(place), action.id)
    end
  end

  -- For a call that has come to borrow some of its lines.
  function ordered.move_behind_lenders(action)
    local lines, borrowed = action.lines, {}
    for _, line in ipairs(lines or NONE) do borrowed[#borrowed + 1] = lender_of(action, line) and line or nil end
    ordered.join(action, borrowed, action.order)
    action.lines = lines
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
      local id = first(key_of(line))
      if id and id ~= action.id and not lender_of(action, line) then return line, id end
    end
  end

  follow_ups.on('accepted', function(action)
    if action.internal or not (action.lines or ordered_limits(lanes.tool_of(action))) then return end
    if action.lines or not action.start_at or action.start_at <= now then take_place(action, action.order) end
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
    if action.status == 'unknown' and not action.internal then
      call('ZADD', prefix .. 'index:holding', now, action.id)
      for _, line in ipairs(action.lines) do set_due('holding', action.id .. ' ' .. line, now + HOUR) end
      return
    end
    if action.amended_at then stop_holding(action) end
    leave(action)
  end)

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

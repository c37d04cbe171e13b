--@include journal
--@include wake
--@include policy
-- Where actions wait, and whose turn it is.
--
--   lane:<lane>             actions by rank; a lane is "<tool>|<planner>|<limit keys><marks>"
--   lanes:<tool>|<planner>  that planner's unparked lanes, by the rank of their first action
--   heads:<planner>         the planner's tools, by the rank of their first action
--   turns:<tool>            planners with an unparked lane, by whose turn it is
--   ready                   unparked tools with such a planner, by whose turn it is
--   divertible:<tool>       its lanes that are parked at a gate, and could fall back
--
-- A waiter is a lane or a whole tool. One that cannot start is parked, so no claim looks at it
-- again until it can. Waiters parked on a gate stand in `line:<gate>`: see gates.lua.

local lanes = {RANKS_PER_PRIORITY = 2 ^ 42}
do
  local touched = {}

  function lanes.tool_of(action) return action.via or action.tool end

  -- The marks keep an action that must wait from holding back those that need not.
  function lanes.of(action)
    return lanes.tool_of(action) .. '|' .. action.planner .. '|' .. (action.lane or '')
      .. (action.suspect and '!' or '') .. (action.fallback and not action.doubt and '>' or '')
  end

  function lanes.parked(waiter) return decode(call('HGET', prefix .. 'parked', waiter)) end

  local function may_fall_back(waiter) return string.sub(waiter, -1) == '>' end

  local function is_parked(waiter) return call('HEXISTS', prefix .. 'parked', waiter) == 1 end

  -- A newcomer goes one step behind the first in line, as if it had just had a turn.
  local function join(key, name, step)
    if call('ZSCORE', prefix .. key, name) then return end
    local _, turn = first(key)
    call('ZADD', prefix .. key, (turn or 0) + step, name)
  end

  local function refresh_tool(tool)
    if call('EXISTS', prefix .. 'turns:' .. tool) == 1 and not is_parked(tool) then
      join('ready', tool, 1)
      wake.tool(tool)
    else
      call('ZREM', prefix .. 'ready', tool)
    end
  end

  local function release(waiter)
    local parking = lanes.parked(waiter)
    if not parking then return end
    call('HDEL', prefix .. 'parked', waiter)
    if parking.gate then call('ZREM', prefix .. 'line:' .. parking.gate, waiter) end
    local tool = string.match(waiter, '^([^|]*)|')
    if tool then journal.count(tool, 'parked_lanes', -1) end
    if may_fall_back(waiter) then call('SREM', prefix .. 'divertible:' .. tool, waiter) end
  end

  -- Brings the indexes above in line with what the lane now holds.
  function lanes.refresh(lane)
    touched[lane] = nil
    local tool, planner = string.match(lane, '^([^|]*)|([^|]*)|')
    local siblings = 'lanes:' .. tool .. '|' .. planner
    local head, rank = first('lane:' .. lane)
    if not head then
      release(lane)
      call('HDEL', prefix .. 'tickets', lane)
    end
    if head and not is_parked(lane) then
      call('ZADD', prefix .. siblings, whole(rank), lane)
    else
      call('ZREM', prefix .. siblings, lane)
    end
    local _, best = first(siblings)
    if best then
      call('ZADD', prefix .. 'heads:' .. planner, whole(best), tool)
      join('turns:' .. tool, planner, 1 / policy.weight(planner))
    else
      call('ZREM', prefix .. 'heads:' .. planner, tool)
      call('ZREM', prefix .. 'turns:' .. tool, planner)
      if call('EXISTS', prefix .. 'turns:' .. tool) == 0 then
        release(tool)
        call('HDEL', prefix .. 'tickets', tool)
      end
    end
    refresh_tool(tool)
  end

  local function refresh(waiter)
    if string.find(waiter, '|', 1, true) then lanes.refresh(waiter) else refresh_tool(waiter) end
  end

  function lanes.push(action)
    local lane = lanes.of(action)
    local rank = action.order - (action.priority or 0) * lanes.RANKS_PER_PRIORITY
    call('ZADD', prefix .. 'lane:' .. lane, whole(rank), action.id)
    touched[lane] = true
  end

  function lanes.remove(action)
    local lane = lanes.of(action)
    if call('ZREM', prefix .. 'lane:' .. lane, action.id) == 0 then return end
    touched[lane] = true
    -- Smaller calls must not go on waiting for the room that this one needed.
    for _, waiter in ipairs(action.uses and {lane, lanes.tool_of(action)} or {}) do
      local parking = lanes.parked(waiter)
      if parking and parking.action == action.id and parking.weight > 1 then set_due('gate', parking.gate, now) end
    end
  end

  -- `parking` is {reason, till}, and at a gate also {gate, limit, key, ticket, action, weight}.
  function lanes.park(waiter, parking)
    release(waiter)
    call('HSET', prefix .. 'parked', waiter, encode(parking))
    if parking.gate then call('ZADD', prefix .. 'line:' .. parking.gate, whole(parking.ticket), waiter) end
    local tool = string.match(waiter, '^([^|]*)|')
    if tool then journal.count(tool, 'parked_lanes', 1) end
    if parking.gate and may_fall_back(waiter) then call('SADD', prefix .. 'divertible:' .. tool, waiter) end
    refresh(waiter)
  end

  function lanes.unpark(waiter)
    release(waiter)
    refresh(waiter)
  end

  on_reply(function()
    for lane in pairs(touched) do lanes.refresh(lane) end
  end)
end

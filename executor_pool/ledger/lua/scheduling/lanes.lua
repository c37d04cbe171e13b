--@include journal
--@include wake
--@include policy
-- Where actions wait, and whose turn it is.
--
--   lane:<lane>             actions by rank; a lane is "<tool>|<planner>|<tenant>~<limit keys><marks>"
--   lanes:<tool>|<planner><tenant>  that tenant's unparked lanes, by the rank of their first action
--   tenants:<tool>|<planner>  tenants with such a lane, by priority and then by whose turn it is
--   heads:<planner>         the planner's tools, by the rank of their first action
--   turns:<tool>            planners with an unparked lane, by whose turn it is
--   ready                   unparked tools with such a planner, by whose turn it is; see also claimants.lua
--   divertible:<tool>       its lanes that are parked at a gate, and could fall back
--   express                 inner calls that no lane may hold up (see inner.lua); `meta.express` counts them
--   arrivals                new actions that are in no lane yet, as "<rank> <id> <lane>"
--
-- Those indexes cost more than all the rest of a call, and matter only when calls contend. So a call
-- of a tool with no backlog joins `arrivals`, and is filed only if a claim cannot start all of them.
--
-- A contender is a lane or a whole tool. One that cannot start is parked, so no claim looks at it
-- again until it can. Contenders parked on a gate stand in `line:<gate>`: see gates.lua.

local lanes = {RANKS_PER_PRIORITY = 2 ^ 42}
do
  local MOST_ARRIVALS = 64
  local ARRIVALS = prefix .. 'arrivals'
  local touched, arrived
  on_begin(function() touched, arrived = {}, nil end)

  function lanes.tool_of(action) return action.via or action.tool end

  -- The marks keep an action that must wait from holding back those that need not.
  function lanes.of(action)
    return lanes.tool_of(action) .. '|' .. action.planner .. '|' .. (action.lane or '')
      .. (action.suspect and '!' or '') .. (action.fallback and not action.doubt and '>' or '')
  end

  function lanes.parked(contender) return decode(call('HGET', prefix .. 'parked', contender)) end

  local function may_fall_back(contender) return string.sub(contender, -1) == '>' end

  local function is_parked(contender) return call('HEXISTS', prefix .. 'parked', contender) == 1 end

  -- A newcomer goes one step behind the first in line, as if it had just had a turn.
  local function join(key, name, step)
    if call('ZSCORE', prefix .. key, name) then return false end
    local _, turn = first(key)
    call('ZADD', prefix .. key, (turn or 0) + step, name)
    return true
  end

  local function refresh_tool(tool)
    local ready = claimants.ready_set(tool)
    if call('EXISTS', prefix .. 'turns:' .. tool) == 1 and not is_parked(tool) then
      if join(ready, tool, 1) and (meta.crowded_till or 0) + 0 > now then wake.newcomer(tool) end
      wake.tool(tool)
    else
      call('ZREM', prefix .. ready, tool)
    end
  end

  local function release(contender)
    local parking = lanes.parked(contender)
    if not parking then return end
    call('HDEL', prefix .. 'parked', contender)
    if parking.gate then call('ZREM', prefix .. 'line:' .. parking.gate, contender) end
    local tool = string.match(contender, '^([^|]*)|')
    if tool then journal.count(tool, 'parked_lanes', -1) end
    if may_fall_back(contender) then call('SREM', prefix .. 'divertible:' .. tool, contender) end
  end

  function lanes.priority_of(rank) return -math.floor(rank / lanes.RANKS_PER_PRIORITY) end

  -- The key of the tenant's lanes. Calls without a tenant have the tenant ''.
  function lanes.of_tenant(tool, planner, tenant)
    return 'lanes:' .. tool .. '|' .. planner .. (tenant == '' and '' or '|' .. tenant)
  end

  -- A tenant that has had a turn keeps its later place. One that comes back with an old call, as after a
  -- retry or a call of another priority, stands no further ahead than the last to have had a turn.
  local function refresh_tenant(tenants, tenant, rank)
    if not rank then return call('ZREM', prefix .. tenants, tenant) end
    local place = tonumber(call('ZSCORE', prefix .. tenants, tenant))
    if not place or place < rank or lanes.priority_of(place) ~= lanes.priority_of(rank) then
      local behind = (meta.last_turn or 0) - lanes.priority_of(rank) * lanes.RANKS_PER_PRIORITY
      call('ZADD', prefix .. tenants, whole(math.max(rank, behind)), tenant)
    end
  end

  -- Sends a tenant behind the others of its priority.
  function lanes.spend_turn(tool, planner, tenant, place)
    set_meta('order', meta.order + 1)
    set_meta('last_turn', meta.order)
    local behind = meta.order - lanes.priority_of(place) * lanes.RANKS_PER_PRIORITY
    call('ZADD', prefix .. 'tenants:' .. tool .. '|' .. planner, 'XX', whole(behind), tenant)
  end

  -- Brings the indexes above in line with what the lane now holds.
  function lanes.refresh(lane)
    touched[lane] = nil
    local tool, planner, rest = string.match(lane, '^([^|]*)|([^|]*)|(.*)')
    local tenant, tenants = string.match(rest, '^(%x+)~') or '', 'tenants:' .. tool .. '|' .. planner
    local siblings = lanes.of_tenant(tool, planner, tenant)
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
    refresh_tenant(tenants, tenant, select(2, first(siblings)))
    local _, best = first(tenants)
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

  local function refresh(contender)
    if string.find(contender, '|', 1, true) then lanes.refresh(contender) else refresh_tool(contender) end
  end

  local function rank_of(action) return whole(action.order - (action.priority or 0) * lanes.RANKS_PER_PRIORITY) end
  local function arrival_of(action) return rank_of(action) .. ' ' .. action.id .. ' ' .. lanes.of(action) end

  local function file(rank, id, lane)
    call('ZADD', prefix .. 'lane:' .. lane, rank, id)
    touched[lane] = true
  end

  function lanes.push(action)
    if not action.express then return file(rank_of(action), action.id, lanes.of(action)) end
    set_meta('express', (meta.express or 0) + call('ZADD', prefix .. 'express', rank_of(action), action.id))
    wake.newcomer(lanes.tool_of(action))
  end

  function lanes.leave_express(id) set_meta('express', (meta.express or 0) - call('ZREM', prefix .. 'express', id)) end

  local has_backlog = per_call(function(tool) return call('EXISTS', prefix .. 'turns:' .. tool) == 1 end)

  function lanes.push_new(action)
    if action.uses or action.express or action.internal or has_backlog(action.tool) then return lanes.push(action) end
    arrived = arrived or {}
    arrived[#arrived + 1] = action
  end

  -- Takes all arrivals, as stored. Those that do not start must be filed.
  function lanes.take_arrivals() return call('LPOP', ARRIVALS, '1000') or NONE end

  function lanes.id_of(arrival) return string.match(arrival, '^%S+ ([^ ]+)') end

  -- Puts arrivals in their lanes, and brings the indexes of all changed lanes up to date.
  function lanes.file(arrivals)
    for i = 1, #arrivals do file(string.match(arrivals[i], '^(%S+) (%S+) (.*)')) end
    for lane in next, touched do lanes.refresh(lane) end
  end

  local function store_arrivals()
    local entries, tools = {}, {}
    for _, action in ipairs(arrived) do
      if action.status == 'queued' then entries[#entries + 1], tools[action.tool] = arrival_of(action), true end
    end
    if #entries > 0 and call('RPUSH', ARRIVALS, unpack(entries)) > MOST_ARRIVALS then return lanes.take_arrivals() end
    for tool in next, tools do wake.newcomer(tool) end
  end

  function lanes.remove(action)
    if action.express then return lanes.leave_express(action.id) end
    local lane = lanes.of(action)
    if call('ZREM', prefix .. 'lane:' .. lane, action.id) == 0 then return call('LREM', ARRIVALS, 1, arrival_of(action)) end
    touched[lane] = true
    -- Smaller calls must not go on waiting for the room that this one needed.
    for _, contender in ipairs(action.uses and {lane, lanes.tool_of(action)} or {}) do
      local parking = lanes.parked(contender)
      if parking and parking.action == action.id and parking.weight > 1 then set_due('gate', parking.gate, now) end
    end
  end

  -- `parking` is {reason, till}, and at a gate also {gate, limit, key, ticket, action, weight}.
  function lanes.park(contender, parking)
    release(contender)
    call('HSET', prefix .. 'parked', contender, encode(parking))
    if parking.gate then call('ZADD', prefix .. 'line:' .. parking.gate, whole(parking.ticket), contender) end
    local tool = string.match(contender, '^([^|]*)|')
    if tool then journal.count(tool, 'parked_lanes', 1) end
    if parking.gate and may_fall_back(contender) then call('SADD', prefix .. 'divertible:' .. tool, contender) end
    refresh(contender)
  end

  function lanes.unpark(contender)
    release(contender)
    refresh(contender)
  end

  timers.tool = lanes.unpark

  on_reply(function() lanes.file(arrived and store_arrivals() or NONE) end)
end

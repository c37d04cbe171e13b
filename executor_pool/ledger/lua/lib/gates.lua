--@include lanes
-- Limits. A gate is one limit for one key: "<limit>|<key>".
--
-- `gate:<gate>` is a hash holding a log of starts, one entry "<start by> <weight>" for each claim,
-- and a `state` with each window's place in that log and its sum. An entry counts from the claim
-- until a whole window after the last moment its actions may start, so no window can see more
-- starts than the limit. `busy:<gate>` holds the attempts that take up its concurrency.

local gates = {}
do
  local MOST_STEPS = 200      -- log entries that one look at a window walks
  local NEXT_IN_LINE = 50     -- ms that a released waiter has before the one behind it is released
  local LOOK_AGAIN = 60 * SECOND
  local PACE_SLACK = 20       -- ms of lateness that a paced limit may catch up
  local SUSPECTS = {windows = {}, concurrency = 1}
  local changed = {}

  local function entry(gate, number)
    local text = call('HGET', gate.key, whole(number))
    local start_by, weight = string.match(text or '0 0', '(%S+) (%S+)')
    return tonumber(start_by), tonumber(weight)
  end

  -- Moves each window past the entries that have left it, and drops those that have left all.
  local function slide(gate)
    local state, cursors = gate.state, {}
    local oldest = #gate.limit.windows > 0 and state.last + 1 or state.first
    for _, window in ipairs(gate.limit.windows) do
      local cursor = state.cursors[whole(window.ms)] or {at = state.first, used = state.total}
      for _ = 1, MOST_STEPS do
        if cursor.at > state.last then break end
        local start_by, weight = entry(gate, cursor.at)
        if start_by + window.ms > now then break end
        cursor.at, cursor.used = cursor.at + 1, cursor.used - weight
      end
      cursors[whole(window.ms)], window.cursor = cursor, cursor
      oldest = math.min(oldest, cursor.at)
    end
    for number = state.first, math.min(oldest, state.first + MOST_STEPS) - 1 do
      local _, weight = entry(gate, number)
      call('HDEL', gate.key, whole(number))
      state.first, state.total, changed[gate.name] = number + 1, state.total - weight, gate
    end
    state.cursors = cursors
  end

  local load = memo(function(name)
    local limit_name, key = string.match(name, '^([^|]*)|(.*)')
    local limit = limit_name == '' and SUSPECTS or catalog.limit(limit_name)
    local windows = {}
    for i, window in ipairs(limit.windows) do windows[i] = {count = window.count, ms = window.ms} end
    local gate = {name = name, key = prefix .. 'gate:' .. name, limit_name = limit_name, limit_key = key,
      limit = {windows = windows, pace = limit.pace, concurrency = limit.concurrency}}
    gate.state = decode(call('HGET', gate.key, 'state')) or {first = 1, last = 0, total = 0, cursors = {}}
    slide(gate)
    return gate
  end)
  gates.load = load

  function gates.busy(gate)
    gate.busy = gate.busy or call('SCARD', prefix .. 'busy:' .. gate.name)
    return gate.busy
  end

  local function line_head(gate)
    if not gate.line then gate.line = {first('line:' .. gate.name)} end
    return gate.line[1], gate.line[2]
  end

  -- The gates an action must pass, as {gate, weight}. Keyed gates come first, so that a blocked
  -- key parks its own lane before it can park the tool. The tool's current limits apply, also to
  -- actions that were submitted before a limit was added.
  function gates.of(action)
    local passes = {}
    for _, name in ipairs(catalog.rules(lanes.tool_of(action)).limits) do
      local use = action.uses and action.uses[name]
      local key = use and use.key
      table.insert(passes, key and 1 or #passes + 1, {gate = load(name .. '|' .. (key or '')), weight = use and use.weight or 1})
    end
    if action.suspect then table.insert(passes, 1, {gate = load('|suspects'), weight = 1}) end
    return passes
  end

  local function fits_at(gate, window, weight)
    local excess = window.cursor.used + weight - window.count
    if excess <= 0 then return now end
    local at = now
    for number = window.cursor.at, math.min(gate.state.last, window.cursor.at + MOST_STEPS) do
      local start_by, freed = entry(gate, number)
      if gate.open_entry and number == gate.state.last then start_by, freed = gate.open_entry.start_by, gate.open_entry.weight end
      at, excess = math.max(at, start_by + window.ms), excess - freed
      if excess <= 0 then break end
    end
    return math.max(at, now + 1)
  end

  -- Why the gate cannot take `weight` now, and until when (nil: until an attempt ends).
  local function shortage(gate, weight)
    local state, till, reason = gate.state, now, nil
    if state.next_at and state.next_at > now then
      till, reason = math.ceil(state.next_at), state.gap and 'cooldown' or 'rate'
    end
    for _, window in ipairs(gate.limit.windows) do
      local at = fits_at(gate, window, weight)
      if at > till then till, reason = at, 'rate' end
    end
    if reason then return reason, till end
    local most = gate.limit.concurrency
    if most and gates.busy(gate) >= most then return gate.limit_name == '' and 'suspect' or 'concurrency' end
  end

  -- Releases the longest waiter. If that one cannot come, the next follows shortly.
  function gates.open(name)
    local gate = load(name)
    gate.line = nil
    local waiter = line_head(gate)
    if not waiter then return end
    call('ZREM', prefix .. 'line:' .. name, waiter)
    lanes.unpark(waiter)
    gate.line = nil
    if line_head(gate) then set_due('gate', name, now + NEXT_IN_LINE) else clear_due('gate', name) end
  end

  local function waiter_at(gate, action)
    return gate.limit_key == '' and lanes.tool_of(action) or lanes.of(action)
  end

  local tickets = {}
  local function ticket_of(waiter)
    if tickets[waiter] == nil then tickets[waiter] = tonumber(call('HGET', prefix .. 'tickets', waiter)) or false end
    return tickets[waiter]
  end

  -- Parks the action's lane or tool at the first gate it cannot pass, and says whether it did.
  -- Nobody passes an older waiter, which is what keeps small calls from starving a large one.
  function gates.block(action, passes)
    for _, pass in ipairs(passes) do
      local gate = pass.gate
      local reason, till = shortage(gate, pass.weight)
      local ahead, oldest = line_head(gate)
      if reason or ahead then
        local waiter = waiter_at(gate, action)
        local ticket = ticket_of(waiter)
        local behind = ahead and (not ticket or oldest < ticket)
        if reason or behind then
          if not ticket then
            set_meta('tickets', (tonumber(meta.tickets) or 0) + 1)
            ticket, tickets[waiter] = meta.tickets, meta.tickets
          end
          lanes.park(waiter, {reason = reason or (lanes.parked(ahead) or {}).reason or 'rate', till = till,
            gate = gate.name, ticket = ticket, limit = gate.limit_name, key = gate.limit_key ~= '' and gate.limit_key or nil})
          gate.line = nil
          if not behind then set_due('gate', gate.name, till or now + LOOK_AGAIN) end
          return true
        end
      end
    end
    return false
  end

  local function add(gate, number, weight)
    for _, cursor in pairs(gate.state.cursors) do
      if cursor.at <= number then cursor.used = cursor.used + weight end
    end
    gate.state.total, changed[gate.name] = gate.state.total + weight, gate
  end

  local function log(gate, weight, start_by)
    if not gate.open_entry then
      gate.state.last, gate.open_entry = gate.state.last + 1, {start_by = start_by, weight = 0}
    end
    gate.open_entry.weight = gate.open_entry.weight + weight
    gate.state.start_by = math.max(start_by, gate.state.start_by or 0)
    add(gate, gate.state.last, weight)
    return gate.state.last
  end

  -- Sets the earliest next start, for pacing and for the ramp that follows a cooldown.
  local function space_out(gate, weight)
    local state, interval = gate.state, 0
    if gate.limit.pace then
      for _, window in ipairs(gate.limit.windows) do interval = math.max(interval, weight * window.ms / window.count) end
    end
    if interval == 0 and not state.next_at then return end
    local late = now - (state.next_at or now)
    local next_at = now + interval - (late <= PACE_SLACK and late or 0)
    if state.gap then
      next_at = math.max(next_at, now + state.gap)
      state.gap = state.gap > 2 and state.gap * 0.8 or nil
    end
    state.next_at, changed[gate.name] = (interval > 0 or state.gap) and next_at or nil, gate
  end

  -- Takes from every gate. Returns the gates whose concurrency the attempt now holds.
  function gates.take(action, passes, start_by)
    local shares
    action.logged, action.start_by = nil, nil
    for _, pass in ipairs(passes) do
      local gate = pass.gate
      if #gate.limit.windows > 0 then
        action.logged, action.start_by = action.logged or {}, start_by
        action.logged[gate.limit_name] = log(gate, pass.weight, start_by)
      end
      space_out(gate, pass.weight)
      if gate.limit.concurrency then
        gate.busy, shares = gates.busy(gate) + 1, shares or {}
        shares[#shares + 1] = gate.name
        call('SADD', prefix .. 'busy:' .. gate.name, action.id .. ' ' .. action.lease)
      end
      local waiter = waiter_at(gate, action)
      if ticket_of(waiter) then
        call('HDEL', prefix .. 'tickets', waiter)
        tickets[waiter] = false
      end
      if line_head(gate) then gates.open(gate.name) end
    end
    return shares
  end

  function gates.give_back_shares(id, lease, shares)
    for _, name in ipairs(shares) do
      call('SREM', prefix .. 'busy:' .. name, id .. ' ' .. lease)
      gates.open(name)
    end
  end

  -- Replaces what the attempt was charged. `actual(limit)` is the true weight, or nil to leave it.
  function gates.correct(action, actual)
    if not (action.logged and catalog.rules(lanes.tool_of(action))) then return end
    for _, pass in ipairs(gates.of(action)) do
      local gate = pass.gate
      local number = action.logged[gate.limit_name]
      local change = number and (actual(gate.limit_name) or pass.weight) - pass.weight or 0
      if change ~= 0 then
        local start_by, weight = entry(gate, number)
        if start_by == action.start_by then
          call('HSET', gate.key, whole(number), whole(start_by) .. ' ' .. whole(weight + change))
          add(gate, number, change)
          if change < 0 then gates.open(gate.name) end
        elseif change > 0 then
          log(gate, change, now)
        end
      end
    end
  end

  -- Cools down the limit `named`; without a name the action's keyed limits, or else all of them.
  function gates.cool(action, ms, named)
    if not catalog.rules(lanes.tool_of(action)) then return end
    local keyed = false
    for _, pass in ipairs(gates.of(action)) do
      local gate = pass.gate
      keyed = keyed or (gate.limit_key ~= '' and gate.limit_name ~= '')
      if gate.limit_name ~= '' and (named == gate.limit_name or (not named and keyed == (gate.limit_key ~= ''))) then
        gate.state.next_at = math.max(gate.state.next_at or 0, now + ms)
        gate.state.gap, changed[gate.name] = math.min(SECOND, math.max(20, ms / 10)), gate
      end
    end
  end

  on_reply(function()
    for _, gate in pairs(changed) do
      local state = gate.state
      local needed = math.max(now, state.next_at or 0)
      for _, window in ipairs(gate.limit.windows) do needed = math.max(needed, (state.start_by or 0) + window.ms) end
      if gate.open_entry then
        call('HSET', gate.key, whole(state.last), whole(gate.open_entry.start_by) .. ' ' .. whole(gate.open_entry.weight))
      end
      call('HSET', gate.key, 'state', encode(state))
      call('PEXPIRE', gate.key, math.ceil(needed - now) + LOOK_AGAIN)
    end
  end)
end

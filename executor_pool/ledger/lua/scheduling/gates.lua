--@include lanes
--@include windows
-- Who passes a limit next. An action takes from all of its gates or from none.
--
-- `busy:<gate>` holds the attempts that take up a gate's concurrency. `line:<gate>` holds its parked
-- contenders by ticket: a lane at a keyed gate, a whole tool at any other. `tickets` holds each contender's
-- {gate = ticket}. A start moves a ticket back by the inverse of its planner's weight, and
-- `state.turn` is the highest that has started, so contenders take weighted turns.
-- A running action that `waits_in_place` is a contender of its own, "#<its lease>", which is also the topic of its notice.

local gates = {}
do
  local NEXT_IN_LINE = 50        -- ms that a released contender has before the one behind it is released
  local ROOM_KEPT = 10 * SECOND  -- for a released contender that has yet to find a slot
  local LOOK_AGAIN = 60 * SECOND
  local passed, opened  -- gates whose line must yet move up, and those where it has
  on_begin(function() passed, opened = {}, {} end)

  function gates.busy(gate)
    gate.busy = gate.busy or call('SCARD', prefix .. 'busy:' .. gate.name)
    return gate.busy
  end

  local function line_head(gate)
    if not gate.line then gate.line = {first('line:' .. gate.name)} end
    return gate.line[1], gate.line[2]
  end

  local tickets_of = per_call(function(contender) return decode(call('HGET', prefix .. 'tickets', contender)) or {} end)
  local function save_tickets(contender) call('HSET', prefix .. 'tickets', contender, encode(tickets_of(contender))) end
  local function step_of(action) return math.ceil(10000 / policy.weight(action.planner)) end

  local function contender_at(gate, action)
    if action.waits_in_place then return '#' .. action.lease end
    return gate.limit_key == '' and lanes.tool_of(action) or lanes.of(action)
  end

  -- The gates an action must pass, as {gate, weight}. Keyed gates come first, so that a blocked
  -- key parks its own lane before it can park the tool. The tool's current limits apply, also to
  -- actions that were submitted before a limit was added.
  local function passes_of(names, uses, suspect)
    local passes = {}
    for _, name in ipairs(names) do
      local use = uses and uses[name]
      local key = use and use.key
      table.insert(passes, key and 1 or #passes + 1, {gate = windows.gate(name .. '|' .. (key or '')), weight = use and use.weight or 1})
    end
    if suspect then table.insert(passes, 1, {gate = windows.gate('|suspects'), weight = 1}) end
    return passes
  end

  -- The names of the limits that apply to an action; nil if its tool was retired.
  local function limits_of(action) return action.limits or (catalog.rules(lanes.tool_of(action)) or NONE).limits end

  local usual_passes = per_call(function(tool) return passes_of(catalog.rules(tool).limits) end)
  function gates.of(action)
    if action.uses or action.suspect then return passes_of(limits_of(action), action.uses, action.suspect) end
    return usual_passes(lanes.tool_of(action))
  end

  -- The released contender that the gate keeps room for, as {waiter = its name, ticket, weight, till}.
  local function called(gate)
    local kept = gate.state.called
    return kept and kept.till > now and tickets_of(kept.waiter)[gate.name] == kept.ticket and kept or nil
  end

  -- Releases the first in line. If that one cannot come, the next follows shortly.
  function gates.open(name)
    local gate = windows.gate(name)
    gate.line, passed[name] = nil, nil
    local contender, ticket = line_head(gate)
    if not contender then return end
    local weight, earlier = (lanes.parked(contender) or {}).weight or 1, called(gate)
    if weight > 1 and not (earlier and earlier.ticket < ticket) then
      gate.state.called = {waiter = contender, ticket = ticket, weight = weight, till = now + ROOM_KEPT}
      windows.touch(gate)
    end
    call('ZREM', prefix .. 'line:' .. name, contender)
    lanes.unpark(contender)
    if string.sub(contender, 1, 1) == '#' then results.announce(contender) end
    gate.line = nil
    if line_head(gate) then set_due('gate', name, now + NEXT_IN_LINE) else clear_due('gate', name) end
  end

  function timers.gate(name)
    gates.open(name)
    return 1
  end

  -- For a batch of outcomes. Releasing one contender for each would let them start out of turn.
  local function open_once(name)
    if opened[name] then return end
    opened[name] = true
    gates.open(name)
  end

  -- Why the gate cannot take `weight` now, and until when (nil: until an attempt ends).
  local function shortage(gate, weight, contender)
    local reason, till = windows.shortage(gate, weight)
    if reason then return reason, till end
    local most = gate.limit.concurrency
    if most and gates.busy(gate) >= most then return gate.limit_name == '' and 'suspect' or 'concurrency' end
    -- Small calls must not use up the room that a large one has waited for, just before it gets a slot.
    local kept = called(gate)
    if kept and kept.waiter ~= contender and kept.weight > weight and (tickets_of(contender)[gate.name] or math.huge) >= kept.ticket
        and windows.shortage(gate, weight + kept.weight) then
      return 'rate', now + 2 * NEXT_IN_LINE
    end
  end

  -- Parks the action's lane or tool at the first gate it cannot pass, and says whether it did.
  -- Nobody passes a contender with an earlier ticket, which keeps small calls from starving a large one.
  function gates.block(action, passes)
    for _, pass in ipairs(passes) do
      local gate = pass.gate
      local contender = contender_at(gate, action)
      local reason, till = shortage(gate, pass.weight, contender)
      local ahead, its_ticket = line_head(gate)
      if reason or ahead then
        local tickets = tickets_of(contender)
        if not tickets[gate.name] then
          gate.state.turn = gate.state.turn or its_ticket or 0
          tickets[gate.name] = gate.state.turn + step_of(action)
          if tickets[gate.name] == its_ticket then tickets[gate.name] = its_ticket + 1 end
          save_tickets(contender)
          windows.touch(gate)
        end
        local behind = ahead and its_ticket < tickets[gate.name]
        if reason or behind then
          lanes.park(contender, {reason = reason or (lanes.parked(ahead) or {}).reason or 'rate', till = till,
            gate = gate.name, ticket = tickets[gate.name], action = action.id, weight = pass.weight,
            limit = gate.limit_name, key = gate.limit_key ~= '' and gate.limit_key or nil})
          gate.line = nil
          if not behind then
            set_due('gate', gate.name, till or now + LOOK_AGAIN)
            passed[gate.name] = nil
          elseif passed[gate.name] then
            gates.open(gate.name)
          end
          return true
        end
      end
    end
    return false
  end

  -- Whether all of these actions can pass at once, so that their order does not matter.
  function gates.have_room_for(list)
    local counts = {}
    for _, action in ipairs(list) do
      for _, pass in ipairs(gates.of(action)) do counts[pass.gate] = (counts[pass.gate] or 0) + pass.weight end
    end
    for gate, count in pairs(counts) do
      local most = gate.limit.concurrency
      if (count > 1 and (gate.pace > 0 or gate.state.next_at)) or windows.shortage(gate, count) or called(gate)
          or (most and gates.busy(gate) + count > most) or line_head(gate) then
        return false
      end
    end
    return true
  end

  -- The gate whose concurrency the attempt takes up. Calls that borrow a share have it one at a time.
  local function share_of(gate, action)
    local lender = action.borrows and actions.load(action.borrows[gate.name])
    return lender and lender.lease and not lender.ended_at and windows.gate('|share ' .. lender.id .. ' ' .. gate.name) or gate
  end

  -- For an action that is in no lane: when to look again, or nil if it can pass now.
  function gates.closed_till(action, passes)
    for _, pass in ipairs(passes) do
      local share, _, till = share_of(pass.gate, action), windows.shortage(pass.gate, pass.weight)
      if till then return till end
      if share.limit.concurrency and gates.busy(share) >= share.limit.concurrency then return now + NEXT_IN_LINE end
    end
  end

  local function spend_turn(gate, action)
    local contender, state = contender_at(gate, action), gate.state
    local tickets = tickets_of(contender)
    if not tickets[gate.name] then return end
    state.turn = math.max(state.turn or 0, tickets[gate.name])
    tickets[gate.name] = state.turn + step_of(action)
    save_tickets(contender)
    windows.touch(gate)
  end

  -- Takes from every gate. Returns the gates whose concurrency the attempt now holds.
  function gates.take(action, passes, start_by)
    local shares
    action.logged, action.start_by = nil, nil
    for _, pass in ipairs(passes) do
      local gate = pass.gate
      if #gate.limit.windows > 0 then
        action.logged, action.start_by = action.logged or {}, start_by
        action.logged[gate.limit_name] = windows.log(gate, pass.weight, start_by)
      end
      windows.space_out(gate, pass.weight, start_by - now)
      if gate.limit.concurrency then
        local share = share_of(gate, action)
        share.busy, shares = gates.busy(share) + 1, shares or {}
        shares[#shares + 1] = share.name
        call('SADD', prefix .. 'busy:' .. share.name, action.id .. ' ' .. action.lease)
      end
      spend_turn(gate, action)
      passed[gate.name] = line_head(gate) and true or nil
    end
    return shares
  end

  -- For an action that has waited in place, and has passed or gives up.
  function gates.leave_lines(action)
    if not action.waits_in_place then return end
    lanes.unpark('#' .. action.lease)
    call('HDEL', prefix .. 'tickets', '#' .. action.lease)
    action.waits_in_place = nil
  end

  function gates.give_back_shares(id, lease, shares)
    for _, name in ipairs(shares) do
      call('SREM', prefix .. 'busy:' .. name, id .. ' ' .. lease)
      windows.gate(name).busy = nil
      open_once(name)
    end
  end

  -- Replaces what the attempt was charged. `actual(limit)` is the true weight, or nil to leave it.
  function gates.correct(action, actual)
    if not (action.logged and limits_of(action)) then return end
    for _, pass in ipairs(gates.of(action)) do
      local gate = pass.gate
      local number = action.logged[gate.limit_name]
      local change = number and (actual(gate.limit_name) or pass.weight) - pass.weight or 0
      if change ~= 0 then windows.amend(gate, number, action.start_by, change) end
      if change < 0 then open_once(gate.name) end
    end
  end

  -- Counts a start that came late from when it came, so that the next window cannot crowd in on it.
  function gates.recount(action, start_by)
    if not (action.logged and limits_of(action)) then return end
    for _, pass in ipairs(gates.of(action)) do
      local gate = pass.gate
      local number = action.logged[gate.limit_name]
      if number and gate.limit.windows[1] then
        windows.reweigh(gate, number, action.start_by, -pass.weight)
        action.logged[gate.limit_name] = windows.log(gate, pass.weight, start_by)
      end
    end
    action.start_by = start_by
  end

  -- Cools down the limit `named`; without a name the action's keyed limits, or else all of them.
  function gates.cool(action, ms, named)
    if not limits_of(action) then return end
    local keyed = false
    for _, pass in ipairs(gates.of(action)) do
      local gate = pass.gate
      keyed = keyed or (gate.limit_key ~= '' and gate.limit_name ~= '')
      if gate.limit_name ~= '' and (named == gate.limit_name or (not named and keyed == (gate.limit_key ~= ''))) then
        windows.cool(gate, ms)
      end
    end
  end

  -- One that passed may have nothing more to start, so the next in line is released.
  on_reply(function()
    for name in next, passed do gates.open(name) end
  end)
end

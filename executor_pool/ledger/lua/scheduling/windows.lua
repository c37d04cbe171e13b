--@include catalog
-- What has passed a gate, and when more may. A gate is one limit for one key: "<limit>|<key>".
--
-- A gate's hash holds a log of starts, one entry "<start by> <weight>" for each claim,
-- and a `state` with each window's place in that log and its sum. An entry counts from the claim
-- until a whole window after the last moment its actions may start, so no window can see more
-- starts than the limit. `state.next_at` is the earliest next start under pacing or a cooldown.

local windows = {}
do
  local MOST_STEPS = 100      -- log entries that one look at a window walks
  local PACE_SLACK = 20       -- ms of lateness that a paced limit may catch up
  local MOST_SLACK = 250
  local NEAR_MARGIN = 35      -- the usual margin of a worker that is next to Redis
  local KEPT_IDLE = 120 * SECOND
  local ONE_AT_A_TIME = {windows = {}, concurrency = 1}
  local changed
  on_begin(function() changed, windows.reads = NONE, 0 end)

  function windows.touch(gate)
    if changed == NONE then changed = {} end
    changed[gate.name] = gate
  end

  -- The ms between starts of weight 1; 0 without pacing.
  local function pace_of(limit)
    local interval = 0
    for _, window in ipairs(limit.pace and limit.windows or NONE) do interval = math.max(interval, window.ms / window.count) end
    return interval
  end

  -- The hash outlasts the calls that passed, and an erasure must not reset it. So its name does not show their key.
  function windows.key_of(limit_name, key) return prefix .. 'gate:' .. limit_name .. (key == '' and '|' or '#' .. redis.sha1hex(key)) end

  windows.gate = per_call(function(name)
    local limit_name, key = string.match(name, '^([^|]*)|(.*)')
    local limit = limit_name == '' and ONE_AT_A_TIME or catalog.limit(limit_name)
    local gate = {name = name, key = windows.key_of(limit_name, key), limit_name = limit_name, limit_key = key,
      limit = limit, pace = pace_of(limit), entries = {}, state = nil, cursors = nil, line = nil}
    local state = decode(call('HGET', gate.key, 'state')) or {first = 1, last = 0, total = 0, cursors = {}}
    -- After "1/h" is raised to "10/s", the next start must not wait out the hour.
    if state.pace and not state.gap and (state.next_at or 0) > now and gate.pace < 0.999 * state.pace then
      state.next_at, state.pace = now + (state.next_at - now) * gate.pace / state.pace, gate.pace
      windows.touch(gate)
    end
    gate.state = state
    return gate
  end)

  local function entry(gate, number)
    if not gate.entries[number] then
      local start_by, weight = string.match(call('HGET', gate.key, whole(number)) or '0 0', '(%S+) (%S+)')
      gate.entries[number], windows.reads = {start_by = tonumber(start_by), weight = tonumber(weight)}, windows.reads + 1
    end
    return gate.entries[number]
  end

  -- Stores an entry, and any further fields of the gate.
  local function write(gate, number, ...)
    local written = gate.entries[number]
    call('HSET', gate.key, whole(number), whole(written.start_by) .. ' ' .. whole(written.weight), ...)
  end

  local function clear_at(gate)
    local at = 0
    for _, window in ipairs(gate.limit.windows) do at = math.max(at, (gate.state.start_by or 0) + window.ms) end
    return at
  end

  local function drop_before(gate, oldest)
    local state, numbers = gate.state, {}
    for number = state.first, math.min(oldest, state.first + MOST_STEPS) - 1 do
      numbers[#numbers + 1] = whole(number)
      state.first, state.total = number + 1, state.total - entry(gate, number).weight
    end
    if #numbers > 0 then
      call('HDEL', gate.key, unpack(numbers))
      windows.touch(gate)
    end
  end

  -- Each window's {at, used}, in the limit's order, once it has moved past the entries that left it.
  function windows.cursors(gate)
    if gate.cursors then return gate.cursors end
    local state, by_length = gate.state, {}
    gate.cursors = {}
    if #gate.limit.windows == 0 then return gate.cursors end
    if state.first <= state.last and clear_at(gate) <= now then
      call('UNLINK', gate.key)
      state.first, state.total, state.cursors = state.last + 1, 0, {}
      windows.touch(gate)
    end
    local oldest = state.last + 1
    for i, window in ipairs(gate.limit.windows) do
      local cursor = state.cursors[whole(window.ms)] or {at = state.first, used = state.total}
      for number = cursor.at, math.min(state.last, cursor.at + MOST_STEPS - 1) do
        local passed = entry(gate, number)
        if passed.start_by + window.ms > now then break end
        cursor.at, cursor.used = number + 1, cursor.used - passed.weight
        windows.touch(gate)  -- a walk that stops at MOST_STEPS must go on from there next time
      end
      gate.cursors[i], by_length[whole(window.ms)], oldest = cursor, cursor, math.min(oldest, cursor.at)
    end
    state.cursors = by_length
    drop_before(gate, oldest)
    return gate.cursors
  end

  -- Why `weight` cannot pass now, and the soonest that it might.
  function windows.shortage(gate, weight)
    local state, reason, till = gate.state, nil, now
    if state.next_at and state.next_at > now then reason, till = state.gap and 'cooldown' or 'rate', math.ceil(state.next_at) end
    for i, cursor in ipairs(windows.cursors(gate)) do
      local window = gate.limit.windows[i]
      local excess = cursor.used + weight - window.count
      if excess > 0 then
        local at = now + 1
        for number = cursor.at, math.min(state.last, cursor.at + MOST_STEPS) do
          local passed = entry(gate, number)
          at, excess = math.max(at, passed.start_by + window.ms), excess - passed.weight
          if excess <= 0 then break end
        end
        if at > till then reason, till = 'rate', at end
      end
    end
    return reason, reason and till
  end

  local function add(gate, number, weight)
    local state = gate.state
    for _, cursor in pairs(state.cursors) do
      if cursor.at <= number then cursor.used = cursor.used + weight end
    end
    gate.entries[number].weight, state.total = gate.entries[number].weight + weight, state.total + weight
    windows.touch(gate)
  end

  -- Returns the number of the entry, which all that one script logs shares.
  function windows.log(gate, weight, start_by)
    local state = gate.state
    if not gate.has_new_entry then
      state.last = state.last + 1
      gate.entries[state.last], gate.has_new_entry = {start_by = start_by, weight = 0}, true
    end
    local shared = gate.entries[state.last]
    shared.start_by, state.start_by = math.max(start_by, shared.start_by), math.max(start_by, state.start_by or 0)
    add(gate, state.last, weight)
    return state.last
  end

  -- Changes an entry's weight, if the log still holds that very entry.
  function windows.reweigh(gate, number, start_by, change)
    if number < gate.state.first or entry(gate, number).start_by ~= start_by then return end
    add(gate, number, change)
    write(gate, number)
  end

  -- Changes the weight of a start. More weight for one that has left a window counts from now.
  function windows.amend(gate, number, start_by, change)
    local state, shortest = gate.state, gate.limit.windows[1]
    if not shortest then return end
    if change > 0 and start_by + shortest.ms <= now then
      windows.log(gate, change, now)
    else
      windows.reweigh(gate, number, start_by, change)
    end
    if gate.pace > 0 and state.next_at and not state.gap then
      state.next_at = state.next_at + change * gate.pace
      windows.touch(gate)
    end
  end

  -- Sets the earliest next start, for pacing and for the ramp that follows a cooldown.
  -- A worker that is far from Redis comes late for each start, and may catch that up. Its `margin` covers
  -- one round trip, and it takes three to hear of the timer, be woken and claim.
  function windows.space_out(gate, weight, margin)
    local state = gate.state
    if gate.pace == 0 and not state.next_at then return end
    local late = now - (state.next_at or now)
    local slack = math.max(PACE_SLACK, math.min(MOST_SLACK, margin + 2 * math.max(0, margin - NEAR_MARGIN)))
    local next_at = now + weight * gate.pace - (late <= slack and late or 0)
    if state.gap then
      next_at = math.max(next_at, now + state.gap)
      state.gap = state.gap > 2 and state.gap * 0.8 or nil
    end
    state.next_at, state.pace = (gate.pace > 0 or state.gap) and next_at or nil, gate.pace > 0 and gate.pace or nil
    windows.touch(gate)
  end

  function windows.cool(gate, ms)
    gate.state.next_at = math.max(gate.state.next_at or 0, now + ms)
    gate.state.gap = math.max(gate.state.gap or 0, math.min(SECOND, math.max(20, ms / 10)))
    windows.touch(gate)
  end

  -- What is logged from here on gets an entry of its own.
  function windows.seal()
    for _, gate in pairs(changed) do
      if gate.has_new_entry then write(gate, gate.state.last) end
      gate.has_new_entry = nil
    end
  end

  on_reply(function()
    if changed == NONE then return end
    for _, gate in pairs(changed) do
      local state = encode(gate.state)
      if gate.has_new_entry then write(gate, gate.state.last, 'state', state) else call('HSET', gate.key, 'state', state) end
      call('PEXPIRE', gate.key, whole(math.max(now, gate.state.next_at or 0, clear_at(gate)) - now + KEPT_IDLE))
    end
  end)
end

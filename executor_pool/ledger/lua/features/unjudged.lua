--@include inner
--@include matching
-- Calls that a planner cannot judge, because only the tool's own code can tell their values.
--
-- Such a call is accepted as `unjudged`: it has no tool's key, and no budget counts it. A worker works out its values
-- at once, whatever else the call will wait for, and the ledger then takes the steps of admission that it had left out.
-- If those find that the call is a repeat, it ends `rejected` with `same_as`, and its caller's handle goes over to that.
--
-- `action.unjudged` is {cached, caller_key, rival, compared}. The first two are the action's own, put off till then.
-- `rival` is the action that the worker must compare it with, and `compared` holds the answers so far, by id.
--
--   unjudged:<queue>   the calls that wait for a worker, by rank; a queue is "<tool>|<planner>|<tenant>"
--   unjudged           the queues that have any; `meta.unjudged` counts them
--   judging:<queue>    for a tool with an ordered limit, the calls that a worker has now. The next wait for them.

local unjudged = {}
do
  local QUEUES, QUEUES_AT_ONCE, CALLS_AT_ONCE, WAKE_AGAIN = prefix .. 'unjudged', 16, 64, 500

  local function key_of(queue) return prefix .. 'unjudged:' .. queue end
  local function tool_of(queue) return string.match(queue, '^[^|]*') end
  local function is_in_order(queue) return not string.find(queue, '|', 1, true) end

  local function queue_of(action)
    local tool = lanes.tool_of(action)
    for _, name in ipairs((catalog.rules(tool) or {limits = NONE}).limits) do
      if catalog.limit(name).ordered then return tool end
    end
    return tool .. '|' .. action.planner .. '|' .. (action.tenant or '')
  end

  -- Puts the action, which is in no lane, in line for a worker's verdict. It must be saved afterwards.
  function unjudged.enqueue(action)
    local queue = queue_of(action)
    local priority = not is_in_order(queue) and action.priority or 0
    holds.place(action, 'review')
    action.hold.queue = queue
    call('ZADD', key_of(queue), whole(action.order - priority * lanes.RANKS_PER_PRIORITY), action.id)
    if call('SADD', QUEUES, queue) == 1 then
      set_meta('unjudged', (meta.unjudged or 0) + 1)
      if meta.unjudged + 0 == 1 then set_due('unjudged', 'all', now + WAKE_AGAIN) end
    end
    wake.newcomer(tool_of(queue))
  end

  -- For a hold that has been lifted, however that came about.
  function unjudged.leave_queue(action, hold)
    local queue = hold.queue
    if hold.till then
      call('SREM', prefix .. 'judging:' .. queue, action.id)
      if call('EXISTS', key_of(queue)) == 1 then wake.newcomer(tool_of(queue)) end
    elseif call('ZREM', key_of(queue), action.id) == 1 and call('EXISTS', key_of(queue)) == 0 then
      set_meta('unjudged', meta.unjudged - call('SREM', QUEUES, queue))
      if meta.unjudged + 0 == 0 then clear_due('unjudged', 'all') end
    end
  end

  -- Wakes the workers again while any call waits for a verdict, since wake-ups may be lost.
  function timers.unjudged()
    local queues = call('SRANDMEMBER', QUEUES, QUEUES_AT_ONCE)
    for _, queue in ipairs(queues) do wake.newcomer(tool_of(queue)) end
    if queues[1] then set_due('unjudged', 'all', now + WAKE_AGAIN) end
  end

  -- Gives calls of the tools that a worker `serves` to `hand_over`, which puts each on another hold, or returns false.
  function unjudged.take(serves, hand_over)
    local queues = call('SRANDMEMBER', QUEUES, QUEUES_AT_ONCE)
    for _, queue in ipairs(queues) do
      local judging = is_in_order(queue) and prefix .. 'judging:' .. queue
      if serves(tool_of(queue)) and not (judging and call('EXISTS', judging) == 1) then
        local ids = call('ZRANGE', key_of(queue), 0, math.floor(CALLS_AT_ONCE / #queues) - 1)
        actions.prefetch(ids)
        for _, id in ipairs(ids) do
          local action = actions.load(id)
          if not action then
            unjudged.leave_queue({id = id}, {queue = queue})
          elseif not hand_over(action, judging and queue) then
            break
          elseif judging then
            call('SADD', judging, id)
          end
        end
        if not judging and call('EXISTS', key_of(queue)) == 1 then wake.newcomer(tool_of(queue)) end
      end
    end
  end

  hooks.add('unjudged', {admits = function(item) unjudged.enqueue(item.action) end})

  -- The call as admission would have had it from a planner that knew its values.
  local function request_of(action, verdict)
    local put_off, keys_of_tool = action.unjudged, verdict.tool_keys or NONE
    local item = {action = action, runs = action.run, rules = verdict.rules, terms = verdict.terms, compared = put_off.compared,
      other_keys = {unpack(keys_of_tool, 2)}, original = action.replay_of and (actions.load(action.replay_of) or {id = action.replay_of})}
    item.exact_keys = #item.other_keys
    for _, digest in ipairs(verdict.other_keys or NONE) do table.insert(item.other_keys, digest) end
    action.caller_key, action.tool_key = action.caller_key or put_off.caller_key, keys_of_tool[1]
    action.cached, action.uses, action.cost, action.judged = action.tool_key and put_off.cached, verdict.uses, verdict.cost, verdict.judged
    if not (action.replay_of or action.key_from or action.resumes) then
      action.idempotency_key = verdict.idempotency_key or action.idempotency_key
    end
    hooks.choose(item)
    return item
  end

  -- Returns the action to join and what led to it; or nil, a question and an error, as `matching.by_tool_key` does.
  local function match(item)
    local action, holder, question = item.action, nil, nil
    if action.unjudged.caller_key then
      local other
      holder, question, other = matching.by_caller_key(item)
      if holder then return holder, 'caller_key' end
      if question or other then return nil, question, other and matching.conflict(other, 'This idempotency key') end
    end
    local error = catalog.oversized(action.tool, action.uses) or hooks.ask('objects', item)
    if action.tool_key and not error then holder, question, error = matching.by_tool_key(item) end
    if holder and hooks.ask('would_join', item, holder) then
      return nil, nil, {code = 'key_conflict', message = 'Nothing ran: these arguments are those of the call ' .. holder.id .. '.'}
    end
    if holder or question or error then return holder, holder and 'tool_key' or question, error end
    holder, question = hooks.ask('finds', item)
    return holder, holder and 'repeat' or question
  end

  local function join(holder, item, how)
    local action = item.action
    item.original = actions.load(action.replay_of)
    matching.join(holder, item, how)
    if not holder.ended_at then
      if action.awaited then inner.await(holder, action.parent) end
      action.pins = (action.pins or 0) + 1  -- its id must lead to the holder for as long as that may be waited for
      set_due('duplicate', action.id, now + HOUR)
    end
    action.same_as, action.tool_key, action.cached = holder.id, nil, nil
    lifecycle.refuse(action, {code = 'duplicate', message = 'It is the same call as ' .. holder.id .. ', whose outcome it shares.'})
  end

  function timers.duplicate(id)
    local action = actions.load(id)
    if not action then return end
    local holder = actions.load(action.same_as)
    if holder and not holder.ended_at then return set_due('duplicate', id, now + HOUR) end
    action.pins, action.amended_at = (action.pins or 0) > 1 and action.pins - 1 or nil, holder and holder.ended_at
    actions.save(action)
    keys.retain(action)
  end

  local function restore(action, earlier)
    for name in pairs(action) do action[name] = earlier[name] end
    for name, value in pairs(earlier) do action[name] = value end
  end

  local function take_keys(action, item)
    if action.caller_key then keys.hold(action.caller_key, action) end
    if action.tool_key then keys.hold(action.tool_key, action) end
    -- The features that could not prepare it without knowing its key.
    local keyed = {action = {tool_key = action.tool_key, fallback = action.fallback}}
    hooks.choose(keyed)
    item.features = keyed.features
    hooks.ask('prepares', item)
  end

  -- Takes a call's first verdict, a `Review` (see review.py). True if the call now has its keys and its share of the
  -- budgets. Otherwise it has ended, or is in line again for a worker to compare it with another.
  function unjudged.admit(action, verdict)
    local put_off, earlier = action.unjudged, {}
    if verdict.rival then
      put_off.compared = put_off.compared or {}
      put_off.compared[verdict.rival] = verdict.likeness
    end
    for name, value in pairs(action) do earlier[name] = value end
    local item = request_of(action, verdict)
    local holder, how, error = match(item)
    if holder then return join(holder, item, how) end

    -- A call that takes up another's work must do so with the defaults that were made for that one.
    local continued = not (how or error or action.replay_of) and actions.load(action.resumes or action.key_from)
    local rival = how and item.asked_about or continued and continued.id ~= verdict.rival and continued.id
    if not (rival or error) then
      action.unjudged = nil
      error = budgets.reserve(action)
    end
    if not (rival or error) then
      take_keys(action, item)
      return true
    end
    earlier.rulings, earlier.subjects = action.rulings, action.subjects
    restore(action, earlier)
    if not rival then return lifecycle.refuse(action, error) end
    put_off.rival = rival
    unjudged.enqueue(action)
    actions.save(action)
  end

  follow_ups.on('ended', function(action) action.unjudged = nil end)
end

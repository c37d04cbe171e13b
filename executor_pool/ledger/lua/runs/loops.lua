--@include actions
--@include runs
--@include gates
--@include follow_ups
--@include ready_runs
--@include run_events
-- What a planner's loop has saved of a run, and the messages that it has yet to read.
--
-- `run-data:<ref>` is a hash, and is forgotten with the run:
--   1, 2, ..., steps   the transcript, as opaque JSON, and its length
--   head               an opaque summary of it
--   agent, listed      whose it is, and whether it is offered as ready; a delegate's is resumed by its parent
--   phase              "active", "stopped", or "approval": it waits until one of the actions in `waits_for`
--                      is decided, or one of those in `waits_end` has ended
--   sent, read         how many messages came, and how many of them are in the transcript
--   message <n>        an unread one, as opaque JSON; `key <digest>` is the cursor of each that came
--   chat               it has had a message from outside a loop
--   driver, until      the token of the last process to drive it, and when its lease or its backoff ends
--   released           that process has let go
--   said, told <name>  the number of that process's latest events, and the events that are told only once
--   mark               the last event that the latest thought accounts for
--   passed, shares     what its model's request has taken from limits: see operations/model_limits.lua
--   tries              how often it was served since it last got further
--   drives, saved_at   how often it was taken, and when it last changed
-- `loops` lists runs by `saved_at`, and `loops-open:<planner>` those that may become ready, by age. `loops-due`
-- holds the leased ones by when to look at them again, and `sleepers:<id>` those that wait for an action.

local loops = {}
do
  local FIELDS = {'steps', 'head', 'agent', 'listed', 'phase', 'waits_for', 'waits_end', 'sent', 'read', 'chat', 'driver',
    'until', 'released', 'said', 'mark', 'passed', 'shares', 'tries', 'drives', 'saved_at', 'queue', 'tenant',
    'last_event', 'event_bytes', 'draft'}
  local TO_A_STEP, MOST_BYTES = 64, 262144

  function loops.key(ref) return prefix .. 'run-data:' .. ref end
  function loops.open_key(planner) return prefix .. 'loops-open:' .. planner end
  local function planner_of(ref) return string.match(ref, '^[^/]*') end

  function loops.load(ref)
    local stored = call('HMGET', loops.key(ref), unpack(FIELDS))
    local loop = {ref = ref, stored = stored}
    for i, name in ipairs(FIELDS) do loop[name] = stored[i] or nil end
    if loop.head and not loop.agent then  -- the first release kept these in the head alone
      local head = decode(loop.head) or NONE
      loop.agent, loop.listed, loop.is_unfiled = tostring(head.agent), head.listed ~= false and '1' or nil, true
    end
    return loop
  end

  -- Writes the fields that have changed.
  function loops.store(loop)
    local set, dropped = {}, {}
    for i, name in ipairs(FIELDS) do
      local value = type(loop[name]) == 'number' and whole(loop[name]) or loop[name] or false
      if value ~= loop.stored[i] then
        if value then put(set, name, value) else dropped[#dropped + 1] = name end
        loop.stored[i] = value
      end
    end
    if #set > 0 then call('HSET', loops.key(loop.ref), unpack(set)) end
    if #dropped > 0 then call('HDEL', loops.key(loop.ref), unpack(dropped)) end
  end

  function loops.unlist(ref)
    call('ZREM', prefix .. 'loops', ref)
    call('ZREM', loops.open_key(planner_of(ref)), ref)
  end

  local function leased(loop) return (tonumber(loop['until']) or 0) > now end
  function loops.is_driven(loop) return leased(loop) and not loop.released end
  function loops.unread(loop) return (loop.sent or 0) - (loop.read or 0) end

  function loops.is_cancelled(ref)
    for _, run in ipairs(runs.chain(ref)) do
      if run.cancelled then return true end
    end
    return false
  end

  local function has_work(loop)
    if loop.phase == 'active' or loops.unread(loop) > 0 then return true end
    for id in string.gmatch(loop.waits_for or '', '%S+') do
      if (actions.load(id) or NONE).status ~= 'awaiting_approval' then return true end
    end
    for id in string.gmatch(loop.waits_end or '', '%S+') do
      local action = actions.load(id)
      if not action or action.ended_at then return true end
    end
    return false
  end

  -- A driver that failed leaves its lease to run out, so that a broken run is not offered in a tight loop.
  function loops.is_ready(loop) return not leased(loop) and has_work(loop) and not loops.is_cancelled(loop.ref) end

  -- Tells an event, unless one of that `name` was told before.
  function loops.tell(loop, json, name)
    if not name or call('HSETNX', loops.key(loop.ref), 'told ' .. name, '') == 1 then run_events.add(loop, json) end
  end

  function loops.give_back_shares(loop)
    local held = decode(loop.shares)
    if held then gates.give_back_shares(held.token, 'model', held.gates) end
    loop.shares = nil
  end

  local function clear_up_after_driver(loop)
    run_events.drop_draft(loop)
    loops.give_back_shares(loop)
  end

  -- Stores the loop, and puts it where its state says: in its queue, among the leased, or nowhere.
  function loops.file(loop)
    local ref, planner, is_cancelled = loop.ref, planner_of(loop.ref), loops.is_cancelled(loop.ref)
    local is_open = loop.listed and not is_cancelled and (loop.phase ~= 'stopped' or loops.unread(loop) > 0)
    local queue = is_open and not leased(loop) and has_work(loop) and ready_runs.queue(planner, loop.agent)
    if loop.queue ~= queue then ready_runs.remove(loop) end
    if queue and not loop.queue then ready_runs.add(loop, queue, (runs.get(ref) or NONE).tenant or '') end
    if leased(loop) then call('ZADD', prefix .. 'loops-due', whole(loop['until'] + 0), ref) else call('ZREM', prefix .. 'loops-due', ref) end
    if is_open then call('ZADD', loops.open_key(planner), 'NX', whole(micros), ref) else call('ZREM', loops.open_key(planner), ref) end
    if not loops.is_driven(loop) then
      clear_up_after_driver(loop)
      if is_cancelled then loops.tell(loop, '{"kind":"stop","stop":"cancelled"}', 'cancelled') end
      if not queue then bells.ring('state ' .. ref) end
    end
    loops.store(loop)
  end

  function loops.refile(ref)
    local loop = loops.load(ref)
    if loop.head then loops.file(loop) else call('ZREM', prefix .. 'loops-due', ref) end
  end

  -- Looks at the loops whose lease or backoff was to end by now.
  function loops.refile_due()
    for _, ref in ipairs(call('ZRANGEBYSCORE', prefix .. 'loops-due', '-inf', whole(now), 'LIMIT', 0, TO_A_STEP)) do
      loops.refile(ref)
    end
  end

  -- Notes a change, which reopens a run that was closed.
  function loops.touch(loop)
    loop.saved_at = now
    call('ZADD', prefix .. 'loops', whole(now), loop.ref)
    call('PEXPIRE', prefix .. 'loops', whole(config.keep_idle_run + config.approval_lapse + config.keep_unknown))
    if loops.is_cancelled(loop.ref) then return end
    for _, run in ipairs(runs.chain(loop.ref)) do run.closed_at = nil end
  end

  function loops.take(loop, driver, lease)
    clear_up_after_driver(loop)
    loop.driver, loop['until'], loop.released, loop.said = driver, now + lease, nil, nil
    loop.drives = (loop.drives or 0) + 1
  end

  function loops.wait_for(loop, decisions, ends)
    loop.waits_for, loop.waits_end = decisions, ends
    for id in string.gmatch((decisions or '') .. ' ' .. (ends or ''), '%S+') do
      local action = actions.load(id)
      if action and not action.ended_at then
        call('SADD', prefix .. 'sleepers:' .. id, loop.ref)
        action.watched = true
        actions.save(action)
      end
    end
  end

  function timers.sleepers(id)
    local refs = call('SPOP', prefix .. 'sleepers:' .. id, TO_A_STEP)
    for _, ref in ipairs(refs) do loops.refile(ref) end
    if #refs == TO_A_STEP then set_due('sleepers', id, now) end
    return #refs
  end

  local function wake_sleepers(action)
    if action.watched then timers.sleepers(action.id) end
  end
  follow_ups.on('approved', wake_sleepers)
  follow_ups.on('ended', wake_sleepers)

  -- The JSON texts under `name .. n`, for n from `after + 1` to `till`; fewer once they are many or large.
  function loops.numbered(ref, name, after, till)
    local texts, bytes = {}, 0
    for number = after + 1, math.min(till, after + 200) do
      local text = bytes < MOST_BYTES and call('HGET', loops.key(ref), name .. whole(number))
      if not text then break end
      texts[#texts + 1], bytes = text, bytes + #text
    end
    return array(texts), bytes
  end

  function loops.inbox(loop) return loops.numbered(loop.ref, 'message ', (loop.read or 0) + 0, (loop.sent or 0) + 0) end

  -- `members` are further JSON members.
  function loops.view(loop, members)
    local run, is_cancelled, is_due = runs.get(loop.ref), loops.is_cancelled(loop.ref), has_work(loop)
    local function count(name) return whole((loop[name] or 0) + 0) end
    return '{' .. string.sub(encode({ref = loop.ref, agent = loop.agent, tenant = run and run.tenant, chat = loop.chat ~= nil,
        driven = loops.is_driven(loop), ready = is_due and not is_cancelled and not leased(loop), due = is_due,
        cancelled = is_cancelled, last_event = loop.last_event or '0', mark = loop.mark or '0'}), 2, -2)
      .. member('head', loop.head) .. member('steps', count('steps')) .. member('sent', count('sent'))
      .. member('read', count('read')) .. member('tries', count('tries')) .. member('drives', count('drives'))
      .. member('saved_at', count('saved_at')) .. member('tool_cost', whole(run and run.spent.cost or 0))
      .. (members or '') .. '}'
  end

  -- Removes all that a run holds of its conversation: transcript, unread messages, events and memory.
  function runs.drop_data(ref)
    local loop = loops.load(ref)
    ready_runs.remove(loop)
    loops.give_back_shares(loop)
    loops.unlist(ref)
    call('ZREM', prefix .. 'loops-due', ref)
    call('UNLINK', loops.key(ref), run_events.key(ref), prefix .. 'run-memory:' .. ref)
  end
end

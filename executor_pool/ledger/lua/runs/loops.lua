--@include awaiting
--@include journal
--@include leases
--@include run_events
--@include tenant_budgets
-- What a planner's loop has saved of a run, and the messages that it has yet to read.
--
-- All of a conversation is in two keys: `run-events:<ref>` (see run_events.lua), which never moves to the archive,
-- and the hash `run-data:<ref>`. While `action` is absent, nothing else refers to them but the list `loops`.
--   1, 2, ..., steps   the transcript, as opaque JSON, and its length
--   head               an opaque summary of it
--   agent, listed      whose it is, and whether planners may claim it; a delegate's is driven by its parent
--   phase              "working", "paused" (it has stopped in the middle of a turn) or "stopped"
--   action             its step action, while it is driven, has work or follows calls: see step_actions.lua
--   sent, read         how many messages came, and how many of them are in the transcript
--   message <n>        an unread one, as opaque JSON
--   key <digest>       "<cursor> <digest of the text>" of the message that came with this key
--   chat               it has had a message from outside a loop
--   interrupts         how often it was interrupted
--   interrupted        `sent` as of the latest interrupt, until a driver has recorded that
--   driver, number     the lease of the latest driver unless it has let go, and the number of its latest request
--   metered            how many of that driver's requests to a model were counted: see metering.lua
--   released           that lease, once it has let go
--   redo               the turn that was being written was lost, and comes before any new message
--   told <name>        the events that are told only once
--   mark               the last event that the latest thought accounts for
--   thought_at         when that thought was saved
--   drives, saved_at   how often it was taken, and when it last changed
-- `loops` lists runs by `saved_at`, and `loops-open:<planner>` those that have a step action, by age.

local loops = {}
do
  local TEXTS = {'head', 'agent', 'listed', 'phase', 'action', 'chat', 'driver', 'released', 'redo', 'mark', 'last_event'}
  local NUMBERS = {'steps', 'sent', 'read', 'interrupts', 'interrupted', 'number', 'drives', 'saved_at', 'event_bytes', 'draft',
    'thought_at', 'metered'}
  local FIELDS = {unpack(TEXTS)}
  for _, name in ipairs(NUMBERS) do FIELDS[#FIELDS + 1] = name end
  local MOST_TEXTS, MOST_BYTES, MOST_NEWS_BYTES = 200, 262144, 8192

  function loops.key(ref) return prefix .. 'run-data:' .. ref end
  function loops.open_key(planner) return prefix .. 'loops-open:' .. planner end

  -- A call has one table for each loop. One that does not exist has no `head`.
  loops.load = per_call(function(ref)
    local stored = call('HMGET', loops.key(ref), unpack(FIELDS))
    local loop = {ref = ref, stored = stored}
    for i, name in ipairs(FIELDS) do loop[name] = i > #TEXTS and tonumber(stored[i]) or stored[i] or nil end
    return loop
  end)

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

  function loops.list(loop) call('ZADD', prefix .. 'loops', whole(loop.saved_at or now), loop.ref) end

  function loops.unlist(ref)
    call('ZREM', prefix .. 'loops', ref)
    call('ZREM', loops.open_key(refs.parts(ref)), ref)
  end

  function loops.delete(loop)
    loops.unlist(loop.ref)
    call('UNLINK', loops.key(loop.ref), run_events.key(loop.ref))
    for i, name in ipairs(FIELDS) do loop[name], loop.stored[i] = nil, false end
  end

  function loops.unread(loop) return (loop.sent or 0) - (loop.read or 0) end

  -- If the loop is in the middle of a turn, a time before all of that turn's calls.
  function loops.turn_began_at(loop) return loop.head and loop.phase ~= 'stopped' and (loop.thought_at or 0) or nil end

  -- Makes it a loop that has yet to begin, and keeps its events.
  function loops.reset(loop)
    loops.unlist(loop.ref)
    for _, name in ipairs(FIELDS) do loop[name] = (name == 'last_event' or name == 'event_bytes') and loop[name] or nil end
    loops.store(loop)
  end

  function loops.is_cancelled(ref)
    for _, run in ipairs(runs.chain(ref)) do
      if run.cancelled then return true end
    end
    return false
  end

  -- "driven", "ready" for a process to take it, what its step action waits for ("model", "backoff", "calls"), or "idle".
  -- A lease or a hold that has run out counts as over, though no timer may have fired yet.
  function loops.state(loop)
    local step = actions.load(loop.action)
    if not step then return 'idle' end
    if step.status == 'running' then
      return leases.lapses_at(step.lease) > now and 'driven' or loop.listed and 'ready' or 'idle'
    end
    if step.hold and (step.hold.till or math.huge) > now then return step.hold.reason end
    return step.limits and 'model' or 'ready'
  end

  function loops.is_ready(loop)
    local state = loops.state(loop)
    return (state == 'ready' or state == 'model') and not loops.is_cancelled(loop.ref)
  end

  -- Tells an event, unless one of that `name` was told before.
  function loops.tell(loop, json, name)
    if not name or call('HSETNX', loops.key(loop.ref), 'told ' .. name, '') == 1 then run_events.add(loop, json) end
  end

  -- Notes a change, which keeps the run and reopens it if it was closed.
  function loops.touch(loop)
    loop.saved_at = now
    loops.list(loop)
    if loops.is_cancelled(loop.ref) then return runs.touch(runs.get(loop.ref)) end
    for _, run in ipairs(runs.chain(loop.ref)) do
      run.closed_at = nil
      runs.touch(run)
    end
  end

  -- Journals lines of the run's trace, given as JSON.
  function loops.audit(run, lines)
    local ancestors = {}
    for i, each in ipairs(runs.chain(run.parent)) do ancestors[i] = each.ref end
    journal.add('conversation')
    journal.attach('of', encode('run ' .. run.ref))
    journal.attach('data', string.sub(encode({planner = run.planner, run_id = run.id, tenant = run.tenant, users = runs.users(run),
      subjects = run.subjects, ancestors = ancestors[1] and ancestors}), 1, -2) .. member('lines', lines) .. '}')
  end

  -- The JSON texts under `name .. n`, for n from `after + 1` to `till`; fewer once they are many or large.
  function loops.numbered(ref, name, after, till)
    local texts, bytes = {}, 0
    for number = after + 1, math.min(till, after + MOST_TEXTS) do
      local text = bytes < MOST_BYTES and call('HGET', loops.key(ref), name .. whole(number))
      if not text then break end
      texts[#texts + 1], bytes = text, bytes + #text
    end
    return array(texts)
  end

  -- A `LoopView`: see planner_client/ledger/loops.py. `members` are further JSON members.
  function loops.view(loop, members)
    local costs = {}
    for i, run in ipairs(runs.chain(loop.ref)) do costs[i] = whole(run.spent.cost) end
    local function count(name) return member(name, whole(loop[name] or 0)) end
    return string.sub(encode({ref = loop.ref, agent = loop.agent, chat = loop.chat ~= nil, state = loops.state(loop),
        cancelled = loops.is_cancelled(loop.ref), interrupted = loop.interrupted, last_event = loop.last_event or '0',
        mark = loop.mark or '0'}), 1, -2)
      .. member('head', loop.head) .. count('steps') .. count('sent') .. count('read') .. count('drives') .. count('saved_at')
      .. member('now', whole(now)) .. member('seen_at', whole(micros)) .. member('tool_costs', costs[1] and array(costs) or '[0]')
      .. (members or '') .. '}'
  end

  -- Stands for all that decides which tools the run is offered.
  local function rights_of(ref)
    local rules = {meta.version or ''}
    for i, run in ipairs(runs.chain(ref)) do
      rules[i + 1] = {run.planner, run.read_only or false, run.allow or false, run.cancelled or false, run.parent ~= nil}
    end
    return redis.sha1hex(encode(rules))
  end

  -- A `DriverView`: the view, and what only the loop's driver needs.
  function loops.view_for_driver(loop, members)
    local step = actions.load(loop.action) or NONE
    local own = encode({lease = loop.driver, failures = step.attempts or 0, redo = loop.redo ~= nil, interrupts = loop.interrupts or 0,
      standings = awaiting.standings(step), rights = rights_of(loop.ref), reads_past = policy.reads_past(),
      permit = step.permit == 'claimed' and step.uses or nil,
      over_budget = tenant_budgets.obstacle((select(3, refs.parts(loop.ref))))})
    return loops.view(loop, ',' .. string.sub(own, 2, -2)
      .. member('inbox', loops.numbered(loop.ref, 'message ', loop.read or 0, loop.sent or 0)) .. (members or ''))
  end

  -- Tells those who wait for the run to stop that it may have.
  function loops.announce(loop)
    results.announce('state ' .. loop.ref, function() return loop.head and #loop.head < MOST_NEWS_BYTES and loops.view(loop) end)
  end
end

-- Takes, renews or gives up the leases on runs' loops, and saves steps and tells events under them.
--
-- Request: a list of {runs = specs from the root down, driver, lease = ms, and any of:
--   take, create = {head, agent, listed}
--   events = {{json, once = a name}}, said = their number among this driver's, draft = the turn whose text they hold
--   save = {after, steps, head, phase, waits_for, waits_end, read, events, is_thought, audit = JSON}
--   release = "done" or "failed", which leaves the run alone for `lease` more}
-- Reply: for each the loop's view with its `inbox`, {} for events, {missing}, {busy = when the holder's lease
--   ends}, {lost} or {error}. Sent again, it writes the same steps to the same places, and tells nothing twice.
-- Events: conversation.

local function tell(loop, events)
  for _, event in ipairs(events or NONE) do loops.tell(loop, event.json, event.once) end
end

local function save(loop, saved, run)
  local key = loops.key(loop.ref)
  for i, step in ipairs(saved.steps) do call('HSET', key, whole(saved.after + i), step) end
  for number = (loop.read or 0) + 1, saved.read do call('HDEL', key, 'message ' .. whole(number)) end
  loop.steps, loop.head, loop.phase, loop.read, loop.tries = saved.after + #saved.steps, saved.head, saved.phase, saved.read, nil
  loops.wait_for(loop, saved.waits_for, saved.waits_end)
  if saved.is_thought then loop.draft = nil else run_events.drop_draft(loop) end
  tell(loop, saved.events)
  if saved.is_thought then loop.mark = loop.last_event end
  loops.touch(loop)
  if saved.audit then
    local ancestors = {}
    for i, each in ipairs(runs.chain(run.parent)) do ancestors[i] = each.ref end
    journal.add('conversation')
    journal.attach('of', encode('run ' .. run.ref))
    journal.attach('data', string.sub(encode({planner = run.planner, run_id = run.id, tenant = run.tenant,
      subjects = run.subjects, ancestors = ancestors[1] and ancestors}), 1, -2) .. member('lines', saved.audit) .. '}')
  end
end

local function drive(asked)
  local ref, refusal = runs.find(asked.runs)
  if refusal then return encode({error = refusal}) end
  local loop = loops.load(ref)

  if asked.take then
    if not (loop.head or asked.create) then return '{"missing":true}' end
    if loop.driver ~= asked.driver and loops.is_driven(loop) then return encode({busy = loop['until']}) end
    if not loop.head then
      loop.head, loop.agent, loop.listed, loop.phase = asked.create.head, asked.create.agent, asked.create.listed and '1', 'stopped'
    end
    loops.take(loop, asked.driver, asked.lease)
  elseif loop.driver ~= asked.driver then
    return '{"lost":true}'
  elseif asked.save and asked.save.after > (tonumber(loop.steps) or 0) then
    -- A failover may have dropped the latest steps, and a save must leave no hole.
    return encode({error = {message = 'Redis has lost the latest steps of the run ' .. spec.id .. '. Resume it.'}})
  elseif loop.released then  -- a request that arrives late must not take the run back
    return loops.view(loop)
  end

  local was_driven = loops.is_driven(loop)
  loop['until'] = asked.release == 'done' and now or now + asked.lease
  if asked.events then
    if asked.said > (tonumber(loop.said) or 0) then
      tell(loop, asked.events)
      loop.said, loop.draft = asked.said, asked.draft or loop.draft
    end
    if was_driven then loops.store(loop) else loops.file(loop) end
    return '{}'
  end

  local run = runs.open(asked.runs)
  if asked.release then loop.released = '1' end
  if asked.release == 'done' then loop.tries = nil end
  if asked.save then
    server.replicate()
    if asked.save.after + #asked.save.steps > (tonumber(loop.steps) or 0) then save(loop, asked.save, run) end
  end
  if asked.take or asked.release or asked.save or not was_driven then loops.file(loop) else loops.store(loop) end
  return loops.view(loop, member('inbox', (loops.inbox(loop))))
end

local replies = {}
for i, asked in ipairs(request) do
  if asked.take and server.is_full then return redis.error_reply('OOM no run can be taken') end
  replies[i] = drive(asked)
end
return reply(array(replies))

-- What the drivers of runs ask: to take a run, to save steps and tell events, to follow calls, and to let go.
--
-- Request: a list of `DriveRequest`, see planner_client/ledger/loops.py.
-- Reply: for each a `DriverView`, {} if it only told events, {missing}, {busy = when the holder's lease lapses},
--   {lost} or {error}. A driver numbers its requests, so one that is sent again changes nothing.
-- Events: conversation, usage.

local function tell(loop, events)
  for _, event in ipairs(events or NONE) do loops.tell(loop, event.json, event.once) end
end

local function save(loop, step, saved)
  local key = loops.key(loop.ref)
  for i, text in ipairs(saved.steps) do call('HSET', key, whole(saved.after + i), text) end
  for number = (loop.read or 0) + 1, saved.read do call('HDEL', key, 'message ' .. whole(number)) end
  loop.steps, loop.head, loop.phase, loop.read = saved.after + #saved.steps, saved.head, saved.phase, saved.read
  if saved.interrupts == loop.interrupts then loop.interrupted = nil end
  if saved.has_thought then loop.draft = nil elseif #saved.steps > 0 then run_events.drop_draft(loop) end
  if saved.has_thought or saved.phase ~= 'working' then loop.redo = nil end
  tell(loop, saved.events)
  if saved.has_thought then loop.mark, loop.thought_at = loop.last_event, now end
  loops.touch(loop)
  if saved.audit then loops.audit(runs.get(loop.ref), saved.audit) end
  if #saved.steps > 0 and step.attempts > 0 then
    step.attempts = 0
    actions.save(step)
  end
end

-- A delegate's run has an id from its parent's turn, and a parent that has begun anew counts its turns anew.
local function renew_delegate(run, loop, epoch)
  if (run.epoch or '') ~= epoch then
    step_actions.drop_loop(loop)
    run.cancelled, run.spent = nil, {calls = 0, cost = 0, ms = 0}
  end
  run.epoch = epoch  -- also if it is empty, since it marks the run as a delegate's
end

-- Returns the reply, if the run cannot be taken.
local function take(loop, asked)
  local new = asked.create
  if not (loop.head or new) then return '{"missing":true}' end
  if loops.state(loop) == 'driven' then return encode({busy = whole(leases.lapses_at(actions.load(loop.action).lease))}) end
  local run = runs.open(asked.runs)
  if new and new.parent_epoch then renew_delegate(run, loop, new.parent_epoch) end
  if not loop.head then
    loop.head, loop.agent, loop.listed, loop.phase = new.head, new.agent, not new.parent_epoch and '1' or nil, 'stopped'
  end
  step_actions.take(loop, asked)
end

local function drive(asked)
  local ref, refusal = runs.find(asked.runs)
  if refusal then return encode({error = refusal}) end
  local loop = loops.load(ref)
  if asked.save then server.replicate() end
  if loop.released == asked.lease then return loops.view_for_driver(loop) end
  local obstacle = asked.take and loop.driver ~= asked.lease and take(loop, asked)
  if obstacle then return obstacle end
  local step = step_actions.held_by(loop, asked)
  if not step then
    metering.count_late(loop, asked)
    return '{"lost":true}'
  end

  if asked.number > (loop.number or 0) then
    metering.count(loop, asked)
    if asked.save and asked.save.after ~= (loop.steps or 0) then  -- a failover has dropped steps, and a save must leave no hole
      loops.store(loop)
      return encode({error = {message = 'Redis has lost the latest steps of the run ' .. runs.get(ref).id .. '. Resume it.'}})
    end
    if asked.save then save(loop, step, asked.save) end
    tell(loop, asked.events)
    loop.number, loop.draft = asked.number, asked.draft or loop.draft
    if asked.release then
      step_actions.release(loop, step, asked.release)
    elseif asked.follow then
      awaiting.follow(step, asked.follow, 'standing')
      actions.save(step)
    end
  end
  loops.store(loop)
  local only_tells = asked.events and not (asked.save or asked.follow or asked.release or asked.look)
  return only_tells and '{}' or loops.view_for_driver(loop)
end

local replies = {}
for i, asked in ipairs(request) do
  if asked.take and server.is_full then return redis.error_reply('OOM no run can be taken') end
  replies[i] = drive(asked)
end
return reply(array(replies))

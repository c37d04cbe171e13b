--@include loops
--@include permits
--@include metering
--@include agents
--@include firing
-- Step actions. A step action has a planner's process add a run's next steps. It waits, takes turns, is leased and
-- backs off like a call, with the run's agent as its tool (see claimants.lua).
--
-- A run has at most one, so its steps need no ordered line. It exists for as long as the run has something to do or
-- follows calls, and is then deleted. It is in no index and not in the journal, so no list of actions shows it.
-- `attempts` counts its failures since the run last got further. While it waits for the limits of a model it stands
-- under "<tool>/model", so that a closed gate holds up none of the agent's other runs.
--
-- These functions change a loop, which must be stored afterwards.

local step_actions = {}
do
  local LEASE_PREFIX = 'step-'  -- of the leases that planners name
  local MOST_LAPSED, MOST_REAPED = 1000, 100

  local function tool_of(loop) return claimants.tool_of_agent(refs.parts(loop.ref), loop.agent) end

  local function new_step(loop)
    local planner, _, tenant = refs.parts(loop.ref)
    set_meta('order', (meta.order or 0) + 1)
    loop.action = 'step-' .. redis.sha1hex(loop.ref .. whole(micros) .. whole(meta.order))
    if loop.listed then call('ZADD', loops.open_key(planner), whole(meta.order), loop.ref) end
    return {id = loop.action, step_of = loop.ref, planner = planner, tenant = tenant, internal = true, order = meta.order,
      submitted_at = now, attempts = 0}
  end

  local function set_status(step, status, tool)
    if step.status then journal.count(step.tool, step.status, -1) end
    step.status, step.tool = status, tool
    if status then journal.count(tool, status, 1) end
  end

  -- Takes it out of its hold, its lane or its lease.
  local function detach(step)
    if step.hold then
      holds.lift(step)
    elseif step.status == 'queued' then
      lanes.remove(step)
    elseif step.status == 'running' then
      permits.give_up(step)
      leases.release(step.id, step.lease, step)
    end
    step.lease, step.waiter = nil, nil
    permits.describe(step)
  end

  -- Makes it a queued action that is nowhere yet. With `uses`, it is to wait for those limits of its model.
  local function requeue(loop, step, uses)
    detach(step)
    if uses then permits.describe(step, uses) end
    set_status(step, 'queued', tool_of(loop) .. (uses and permits.SUFFIX or ''))
    agents.note(tool_of(loop))
  end

  local function send_to_lane(loop, step, uses)
    requeue(loop, step, uses)
    lanes.push(step)
    actions.save(step)
  end

  local function remove(loop, step)
    detach(step)
    awaiting.unfollow(step)
    set_status(step)
    actions.delete(step)
    call('ZREM', loops.open_key(step.planner), loop.ref)
    loop.action = nil
  end

  local function notify_driver(step) results.notify(step.waiter, 'lease ' .. step.lease) end

  -- For a cancelled run that nobody drives.
  local function end_cancelled(loop, step)
    if step then remove(loop, step) end
    run_events.drop_draft(loop)
    loops.tell(loop, '{"kind":"stop","stop":"cancelled"}', 'cancelled')
    loops.announce(loop)
  end

  -- Sees to it that a driver learns of a message, an interrupt or a cancellation. A message alone does not cut short
  -- a wait for the model.
  function step_actions.wake(loop)
    local step = actions.load(loop.action)
    local is_running = step and step.status == 'running'
    if is_running then notify_driver(step) end
    if loops.state(loop) == 'driven' then return end
    if loops.is_cancelled(loop.ref) then return end_cancelled(loop, step) end
    if not loop.listed or is_running then return end  -- a lease that has lapsed will be reaped
    if not step or loop.interrupted or (step.hold or NONE).reason == 'calls' or claimants.agent_of(step.tool) ~= loop.agent then
      send_to_lane(loop, step or new_step(loop))
    end
  end

  -- `holder` is {lease, lease_ms, client}.
  local function start(loop, step, holder)
    if loop.driver ~= holder.lease then
      metering.replace_driver(loop)
      loop.redo = loop.draft and '1' or loop.redo
      run_events.drop_draft(loop)
      loop.driver, loop.number, loop.released, loop.drives = holder.lease, nil, nil, (loop.drives or 0) + 1
    end
    step.lease, step.waiter = holder.lease, holder.client
    if step.limits then permits.grant(step, 'claimed') else leases.hold(step.lease, step.id) end
    set_status(step, 'running', tool_of(loop))
    call('ZADD', prefix .. 'leases', whole(now + holder.lease_ms), step.lease)
    agents.note(step.tool)
    actions.save(step)
    return step
  end

  -- Starts the run's step action for a caller that drives the run itself, ahead of its turn and out of any hold.
  function step_actions.take(loop, holder)
    local step = actions.load(loop.action) or new_step(loop)
    detach(step)
    return start(loop, step, holder)
  end

  -- The step action that this holder runs, or nil if it no longer drives the run. It may go on after its lease was
  -- reaped, as after an outage, unless another has taken the run meanwhile.
  function step_actions.held_by(loop, holder)
    if loop.driver ~= holder.lease then return nil end
    local step = actions.load(loop.action)
    return step and step.lease == holder.lease and step or step_actions.take(loop, holder)
  end

  -- For the first step action of a lane. Returns whether the lane can go further, and the loop if it was started.
  function step_actions.claim(step, holder)
    local loop = loops.load(step.step_of)
    if loops.is_cancelled(loop.ref) then
      end_cancelled(loop, step)
      loops.store(loop)
      return true
    end
    if step.limits and permits.block(step) then return false end
    start(loop, step, holder)
    loops.store(loop)
    return true, loop
  end

  -- Whether the run has something to do that the driver's `release` does not account for.
  local function has_work(loop, step, release)
    if awaiting.follow(step, release.standings, release.is_busy and 'progress' or 'standing') or loop.interrupted then return true end
    if release.is_busy then return (loop.sent or 0) > release.sent end
    return loop.phase == 'working' or loops.unread(loop) > 0
  end

  -- The driver lets go, unless it wants to go on with any work that is left. `release` is a `Release`: see
  -- planner_client/ledger/loops.py. The ledger decides where the step action goes, so no driver can leave work asleep.
  function step_actions.release(loop, step, release)
    local is_cancelled, is_due = loops.is_cancelled(loop.ref), has_work(loop, step, release) or release.uses or release.is_due
    if release.if_idle and is_due and not is_cancelled then return actions.save(step) end
    loop.driver, loop.released = nil, loop.driver
    loop.redo = release.redo and loop.draft and '1' or loop.redo
    run_events.drop_draft(loop)
    if is_cancelled then return end_cancelled(loop, step) end
    if release.backoff_ms then step.attempts = step.attempts + 1 end

    if not loop.listed or not (is_due or step.follows) then
      remove(loop, step)
    elseif is_due and (loop.interrupted or not release.backoff_ms) then
      send_to_lane(loop, step, not loop.interrupted and release.uses or nil)
    else
      requeue(loop, step)
      local ms = is_due and release.backoff_ms or release.most_ms
      holds.place(step, is_due and 'backoff' or 'calls', ms and now + ms)
      actions.save(step)
    end
    loops.announce(loop)
  end

  -- Its process has died or stalled. A step action is always safe to repeat.
  follow_ups.on('lost', function(step)
    if not step.step_of then return false end
    local loop = loops.load(step.step_of)
    step.attempts = step.attempts + 1
    if loops.is_cancelled(loop.ref) then
      end_cancelled(loop, step)
    elseif loop.listed then
      send_to_lane(loop, step)
    else
      remove(loop, step)
    end
    loops.store(loop)
    return true
  end)

  -- Does for step actions what workers' upkeep does, since no worker may be up.
  function step_actions.keep_up()
    fire_timers()
    local reaped = 0
    for _, lease in ipairs(call('ZRANGEBYSCORE', prefix .. 'leases', '-inf', whole(now), 'LIMIT', 0, MOST_LAPSED)) do
      if reaped < MOST_REAPED and string.sub(lease, 1, #LEASE_PREFIX) == LEASE_PREFIX then
        reaped = reaped + leases.reap(lease)
      end
    end
  end

  -- Its driver, if any, finds that it has lost the run.
  function step_actions.drop(loop)
    local step = actions.load(loop.action)
    metering.replace_driver(loop)
    if step and step.waiter then notify_driver(step) end
    if step then remove(loop, step) end
  end

  -- Removes a run's transcript, unread messages and events.
  function step_actions.drop_loop(loop)
    step_actions.drop(loop)
    loops.delete(loop)
  end
end

--@include archive
--@include lifecycle
-- What becomes of a run in which nothing happens. When its time is up it **rests**: it lets go of its actions, and
-- has no timer any more. Its record stays. A closed run's contents end, and any other's may leave for the archive.

do
  local MOST_RELEASED = 100

  -- Lets go of the oldest actions, but of none from `since` on. Returns the work done, and whether that was all.
  local function release_actions(ref, since)
    local key, work = prefix .. 'run-actions:' .. ref, 0
    for _, id in ipairs(call('ZRANGE', key, 0, MOST_RELEASED - 1)) do
      local action = actions.load(id)
      if action and action.submitted_at >= since then return work, true end
      call('ZREM', key, id)
      if action then
        -- A shared read's subjects are those of whoever came first.
        if action.run == ref or not action.cached then runs.note_call(ref, action) end
        work = work + archive.keep_files_of(action, ref)
        action.pins = (action.pins or 0) > 1 and action.pins - 1 or nil
        actions.save(action)
        if action.ended_at then keys.retain(action) end
      end
      work = work + 1
      if work >= MOST_RELEASED then return work, false end
    end
    return work, true
  end

  -- A turn that has paused finds its calls and its delegates again when it goes on.
  local function turn_began_at(run)
    return run and not run.closed_at and (run.paused_at or loops.turn_began_at(loops.load(run.ref))) or math.huge
  end

  -- Whether it is a sub-run of its parent's paused turn. That turn goes on with the real goal, so no masked copy will do.
  function runs.is_of_paused_turn(run) return run.parent ~= nil and run.active_at >= turn_began_at(runs.get(run.parent)) end

  -- When to look again at a sub-run that its parent still needs: for its paused turn, or to undo the sub-run's writes.
  local function needed_until(run)
    local parent = run.parent and runs.get(run.parent)
    if not parent then return nil end
    if run.wrote and not parent.rests then return math.max(runs.kept_until(parent), now + HOUR) end
    if runs.is_of_paused_turn(run) then return now + DAY end
  end

  -- Delegates are part of their parent's conversation, and end with it. Returns whether that was all of them.
  local function close_delegates(run)
    local children = call('SPOP', prefix .. 'run-children:' .. run.ref, MOST_RELEASED)
    for _, ref in ipairs(children) do
      local child = runs.get(ref) or NONE
      if child.epoch then child.closed_at, child.rests = child.closed_at or run.closed_at, nil end
      if child.epoch then runs.save(child) else set_due('run', ref, now) end
    end
    return #children < MOST_RELEASED
  end

  local function rest(run)
    local is_erased, is_ending = run.erased_at == run.active_at, run.closed_at and archive.has_contents(run)
    if run.closed_at and not close_delegates(run) then return set_due('run', run.ref, now) end
    for _, child in ipairs(call('SRANDMEMBER', prefix .. 'run-children:' .. run.ref, MOST_RELEASED)) do
      set_due('run', child, now)  -- any others follow within the hour
    end
    if is_erased then return runs.forget(run) end
    if is_ending then archive.drop_contents(run) end
    for _, above in ipairs(runs.chain(run.parent)) do  -- letting go of its calls has noted them there too
      if above.rests and not archive.has_contents(above) then archive.drop_leads(above.ref) end
    end
    if not archive.has_contents(run) then
      archive.drop_leads(run.ref)
    elseif not run.away then
      archive.ask_for_copy(run)
    end
    local ends_with_parent = run.epoch and archive.has_contents(run)
    if run.parent and not ends_with_parent then call('SREM', prefix .. 'run-children:' .. run.parent, run.ref) end
    run.rests = true
    runs.save(run)
  end

  -- Once its time is up, a closed run needs no further step. Nor does one that has stopped, and that no planner
  -- comes to tell of a write that was settled since.
  local function drop_unwanted_step(run)
    local loop = run.open == 0 and runs.kept_until(run) <= now and loops.load(run.ref) or NONE
    local state = loop.action and loops.unread(loop) == 0 and loops.state(loop)
    if state and state ~= 'driven' and (run.closed_at or (loop.phase == 'stopped' and state == 'ready')) then
      step_actions.drop(loop)
      loops.store(loop)
    end
  end

  -- Also for the ref under which an outer call keeps its inner calls, which is no run's.
  function timers.run(ref)
    local run = runs.get(ref)
    if run then
      if run.rests then return end
      drop_unwanted_step(run)
      if archive.is_busy(run) then return set_due('run', ref, now + HOUR) end
      if meta.archives then archive.ask_for_copy(run) end
      -- An earlier timer of this very round may have ended the run's last action.
      local later = runs.kept_until(run) > now and runs.kept_until(run) or needed_until(run)
      if later then return set_due('run', ref, later) end
    end
    local work, is_all = release_actions(ref, turn_began_at(run))
    if not is_all then set_due('run', ref, now) elseif run then rest(run) end
    return work
  end
end

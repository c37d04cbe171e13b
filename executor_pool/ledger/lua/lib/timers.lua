--@include outcomes
-- Acts on the timers that have fallen due, a bounded number at a time.

local timers = {}
do
  local MOST_TIMERS, MOST_FORGOTTEN = 100, 100

  function timers.gate(name) gates.open(name) return 1 end  -- counts double
  function timers.tool(name) lanes.unpark(name) end
  function timers.divert(tool) return health.divert(tool) end

  function timers.retry(id)
    local action = actions.load(id)
    if not action or action.status ~= 'queued' then return end
    action.retry_at = nil
    actions.save(action)
    lanes.push(action)
  end

  function timers.expire(id)
    local action = actions.load(id)
    local deadline = action and not action.ended_at and lifecycle.deadline(action)
    if deadline and not lifecycle.expire_if_late(action) then set_due('expire', id, deadline) end
  end

  -- Forgets a run. Returns how many timers' worth of work that was.
  function timers.run(ref)
    local run = runs.get(ref)
    if run and run.open > 0 then return set_due('run', ref, now + HOUR) end
    -- An earlier timer of this very round may have ended the run's last action.
    if run and runs.kept_until(run) > now then return set_due('run', ref, runs.kept_until(run)) end
    local popped = call('ZPOPMIN', prefix .. 'run-actions:' .. ref, MOST_FORGOTTEN)
    for i = 1, #popped, 2 do
      local action = actions.load(popped[i])
      if action then
        action.pins = action.pins - 1
        actions.save(action)
        if action.ended_at then actions.retain(action) end
      end
    end
    if #popped == 2 * MOST_FORGOTTEN then set_due('run', ref, now) else runs.forget(ref) end
    return #popped / 2
  end

  function timers.fire()
    local work = 0
    for _, timer in ipairs(call('ZRANGEBYSCORE', prefix .. 'due', '-inf', now, 'LIMIT', 0, MOST_TIMERS)) do
      call('ZREM', prefix .. 'due', timer)
      local kind, name = string.match(timer, '^(%a+) (.*)')
      work = work + 1 + (kind ~= 'fire' and timers[kind or ''] and timers[kind](name) or 0)
      if work >= MOST_TIMERS then return end
    end
  end
end

--@include permits
-- What operators see of agents. `agents` lists those that were lately in use, as tools (see claimants.lua), and
-- `model-limits` their limits. `served:<tool>` exists while a process claims the agent's step actions.

local agents = {}
do
  local MOST_SHOWN, SERVED_MS = 100, '5000'

  -- Each of these writes at most once a second for a name.
  local function noting(index)
    return cached(function(name)
      call('ZADD', prefix .. index, whole(now), name)
      call('ZREMRANGEBYRANK', prefix .. index, 0, -10 * MOST_SHOWN)
      call('PEXPIRE', prefix .. index, whole(config.keep_idle_run + config.approval_lapse))
    end)
  end
  agents.note, agents.note_limit = noting('agents'), noting('model-limits')

  agents.note_served = cached(function(tool)
    agents.note(tool)
    call('SET', prefix .. 'served:' .. tool, '', 'PX', SERVED_MS)
  end)

  local function status_of(tool)
    local function count(name) return math.max(0, journal.counted(tool, name)) end
    local planner, for_model = claimants.planner_of(tool), tool .. permits.SUFFIX
    local status = {planner = planner, name = claimants.agent_of(tool), served = call('EXISTS', prefix .. 'served:' .. tool) == 1,
      running = count('running'), for_calls = count('hold_calls'), backing_off = count('hold_backoff'),
      for_model = math.max(0, journal.counted(for_model, 'queued'))}
    status.ready = math.max(0, count('queued') - status.for_calls - status.backing_off)
    -- One that a gate has let through needs a process too, or planners that were scaled to zero would stay there.
    if status.for_model > 0 and call('ZSCORE', prefix .. claimants.ready_set(tool), for_model) then
      status.ready, status.for_model = status.ready + 1, status.for_model - 1
    end
    local runs = status.running + status.ready + status.for_calls + status.backing_off + status.for_model
    return (status.served or runs > 0) and status
  end

  -- An `AgentStatus` (see snapshot.py) for each that is served or has runs under way, but for a bounded number of them.
  function agents.statuses()
    local statuses = {}
    for _, tool in ipairs(call('ZREVRANGE', prefix .. 'agents', 0, MOST_SHOWN - 1)) do statuses[#statuses + 1] = status_of(tool) or nil end
    return statuses
  end

  function agents.limits()
    return call('ZREVRANGEBYSCORE', prefix .. 'model-limits', '+inf', whole(now - config.keep_idle_run), 'LIMIT', 0, MOST_SHOWN)
  end
end

--@include bells
-- The runs that wait for a planner, in one queue for each planner and agent. Tenants take turns.
--
-- `loops-queue:<queue><tenant>` holds one tenant's runs by age, `loops-turns:<queue>` the tenants by when each
-- was last served, and `loops-ready` the length of each queue. A loop's `queue` and `tenant` say where it stands.

local ready_runs = {}
do
  local function line_key(queue, tenant) return prefix .. 'loops-queue:' .. queue .. tenant end
  local function turns_key(queue) return prefix .. 'loops-turns:' .. queue end
  local moment
  on_begin(function() moment = micros end)

  local function next_moment()
    moment = moment + 1
    return whole(moment)
  end

  function ready_runs.queue(planner, agent) return encode({planner, agent}) end

  function ready_runs.add(loop, queue, tenant)
    loop.queue, loop.tenant = queue, tenant
    if call('ZADD', line_key(queue, tenant), 'NX', next_moment(), loop.ref) == 0 then return end
    call('ZADD', turns_key(queue), 'NX', next_moment(), tenant)
    call('HINCRBY', prefix .. 'loops-ready', queue, 1)
    bells.ring('ready ' .. string.match(loop.ref, '^[^/]*'))
  end

  local function remove(queue, tenant, ref)
    if call('ZREM', line_key(queue, tenant), ref) == 1 and call('HINCRBY', prefix .. 'loops-ready', queue, -1) <= 0 then
      call('HDEL', prefix .. 'loops-ready', queue)
    end
    if call('EXISTS', line_key(queue, tenant)) == 0 then call('ZREM', turns_key(queue), tenant) end
  end

  function ready_runs.remove(loop)
    if loop.queue then remove(loop.queue, loop.tenant, loop.ref) end
    loop.queue, loop.tenant = nil, nil
  end

  -- Takes the run whose turn it is in any of these queues.
  function ready_runs.pop(queues)
    local queue, tenant, since
    for _, each in ipairs(queues) do
      local whose, at = first('loops-turns:' .. each)
      if whose and (not since or at < since) then queue, tenant, since = each, whose, at end
    end
    if not queue then return nil end
    local ref = first('loops-queue:' .. queue .. tenant) or ''
    call('ZADD', turns_key(queue), next_moment(), tenant)
    remove(queue, tenant, ref)
    return ref
  end

  -- {planner, agent, count} for each queue, but for a bounded number of them.
  function ready_runs.counts()
    local flat, counts = call('HRANDFIELD', prefix .. 'loops-ready', 100, 'WITHVALUES'), {}
    for i = 1, #flat, 2 do
      local names = decode(flat[i])
      counts[#counts + 1] = {planner = names[1], agent = names[2], count = tonumber(flat[i + 1])}
    end
    return counts
  end
end

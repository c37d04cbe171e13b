--@include catalog
--@include claimants
--@include results
-- Wake-ups: Celery messages without arguments. At most one lies in a group's queue, `wake:<group>`.
-- A worker that has only its spare slots left listens on `wake:<group>:spare` instead, which hears
-- only of tools that had nothing ready. A planner's processes get a notice under the topic "ready <planner>".

local wake = {}
do
  local tools, queues
  on_begin(function() tools, queues = nil, {} end)

  function wake.group(group) queues[group] = true end

  -- Wakes those who claim the tool's actions, if it is still ready when the call ends.
  function wake.tool(tool)
    tools = tools or {}
    tools[tool] = true
  end

  function wake.newcomer(tool)
    local is_crowded = (meta.crowded_till or 0) + 0 > now
    for _, group in ipairs(catalog.groups(tool)) do
      queues[group] = true
      if is_crowded then queues[group .. ':spare'] = true end
    end
  end

  local function send(name)
    local queue = prefix .. 'wake:' .. name
    local waiting = redis.pcall('LLEN', queue)
    if type(waiting) == 'table' then call('DEL', queue) elseif waiting > 0 then return end
    local id = 'wake-' .. name .. '-' .. whole(micros)
    call('LPUSH', queue, '{"body":"[[],{},null]","content-encoding":"utf-8","content-type":"application/json",'
      .. '"headers":{"lang":"py","task":"executor_pool.wake","id":"' .. id .. '"},'
      .. '"properties":{"delivery_tag":"' .. id .. '","delivery_info":{"exchange":"","routing_key":"' .. queue .. '"}}}')
    call('PEXPIRE', queue, '3600000')
  end

  on_reply(function()
    for tool in next, tools or NONE do
      if call('ZSCORE', prefix .. claimants.ready_set(tool), tool) then
        local planner = claimants.planner_of(tool)
        if planner then results.announce('ready ' .. planner) end
        for _, group in ipairs(planner and NONE or catalog.groups(tool)) do queues[group] = true end
      end
    end
    for name in next, queues do send(name) end
  end)
end

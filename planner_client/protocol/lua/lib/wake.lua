--@include catalog
-- Wake-ups: Celery messages without arguments. At most one lies in a group's queue.

local wake = {}
do
  local tools, groups = {}, {}
  function wake.tool(tool) tools[tool] = true end
  function wake.group(group) groups[group] = true end

  local function send(group)
    local queue, id = prefix .. 'wake:' .. group, 'wake-' .. group .. '-' .. whole(micros)
    local waiting = redis.pcall('LLEN', queue)
    if type(waiting) == 'table' then call('DEL', queue) elseif waiting > 0 then return end
    call('LPUSH', queue, '{"body":"[[],{},null]","content-encoding":"utf-8","content-type":"application/json",'
      .. '"headers":{"lang":"py","task":"executor_pool.wake","id":"' .. id .. '"},'
      .. '"properties":{"delivery_tag":"' .. id .. '","delivery_info":{"exchange":"","routing_key":"' .. queue .. '"}}}')
    call('PEXPIRE', queue, HOUR)
  end

  on_reply(function()
    for tool in pairs(tools) do
      if call('ZSCORE', prefix .. 'ready', tool) then
        for _, group in ipairs(catalog.groups(tool)) do groups[group] = true end
      end
    end
    for group in pairs(groups) do send(group) end
  end)
end

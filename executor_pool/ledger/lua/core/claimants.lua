--@include base
-- Who claims an action. Workers claim the calls of tools, and a planner's processes the step actions of its agents.
-- In lanes and counters an agent stands where a tool would, under a name that no tool can have: "<planner>/<agent>".

local claimants = {}
do
  local function escaped(letter) return format('%%%02X', string.byte(letter)) end
  local function unescaped(code) return string.char(tonumber(code, 16)) end

  function claimants.tool_of_agent(planner, agent) return planner .. '/' .. string.gsub(agent, '[^A-Za-z0-9_.-]', escaped) end
  function claimants.agent_of(tool) return (string.gsub(string.match(tool, '/([^/]*)'), '%%(%x%x)', unescaped)) end

  -- The planner whose processes claim these actions, or nil if workers do.
  function claimants.planner_of(tool) return string.match(tool, '^([^/]*)/') end

  -- The sorted set that has the tool while one of its actions may start. Nobody looks through another's.
  function claimants.ready_set(tool)
    local planner = claimants.planner_of(tool)
    return planner and 'ready:' .. planner or 'ready'
  end
end

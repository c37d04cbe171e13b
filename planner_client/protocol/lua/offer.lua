--@include catalog
--@include policy
--@include runs
-- Says which tools a planner may call now, and which of them a live worker serves.
--
-- Request: {planner, runs}. Reply: {workers, tools = {name = served}}.

local run = request.runs and runs.open(request.runs)
local tools = {}
if run or not request.runs then
  for _, tool in ipairs(call('HKEYS', prefix .. 'rules')) do
    local rules = catalog.rules(tool)
    if not (rules.hidden or policy.refusal(request.planner, runs.chain(run and run.ref), tool, rules.effect)) then
      tools[tool] = catalog.is_served(tool)
    end
  end
end
return reply({workers = call('ZCOUNT', prefix .. 'workers', now, '+inf'), tools = tools})

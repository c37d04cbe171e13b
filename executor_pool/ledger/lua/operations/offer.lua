-- Says which tools planners may call now, and which of them a live worker serves.
--
-- Request: a list of {planner, runs}. Reply: for each {catalog = its version, workers, tools = {name = served}}, or {error}.

local served, offers = {}, {}
for _, tool in ipairs(call('HKEYS', prefix .. 'rules')) do
  if not catalog.rules(tool).hidden then served[tool] = catalog.is_served(tool) end
end
local workers = call('ZCOUNT', prefix .. 'workers', now, '+inf')

local function offer(asked)
  local chain, error = NONE, nil
  if asked.runs then chain, error = runs.peek(asked.runs) end
  if error then return {error = error} end
  local tools = {}
  for tool, is_served in pairs(served) do
    if not policy.refusal(asked.planner, chain, tool, catalog.rules(tool).effect) then tools[tool] = is_served end
  end
  return {catalog = setting('catalog') or '', workers = workers, tools = tools}
end

for i, asked in ipairs(request) do offers[i] = offer(asked) end
return reply(offers)

-- Says which tools planners may call now. A client asks about each tool only when the `rights` are new to it.
--
-- Request: a list of {planner, runs, tools = some names}.
-- Reply: for each {error}, or {catalog = its version, workers, rights = a digest of all that the answer depends on,
--   tools = for each of those names that may be called, whether a live worker serves it}.

local workers = call('ZCOUNT', prefix .. 'workers', now, '+inf')

local function offer(asked)
  local chain, error = NONE, nil
  if asked.runs then chain, error = runs.peek(asked.runs) end
  if error then return {error = error} end
  local tools = {}
  for _, tool in ipairs(asked.tools or NONE) do
    local rules = catalog.rules(tool)
    if rules and not rules.hidden and not policy.refusal(asked.planner, chain, tool, rules.effect) then
      tools[tool] = catalog.is_served(tool)
    end
  end
  return {catalog = setting('catalog') or '', workers = workers, rights = policy.digest(asked.planner, chain), tools = tools}
end

local offers = {}
for i, asked in ipairs(request) do offers[i] = offer(asked) end
return reply(offers)

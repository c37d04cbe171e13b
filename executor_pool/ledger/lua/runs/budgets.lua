--@include policy
--@include runs
-- Budgets. An action is charged to its run, that run's ancestors and each of their planners.
-- Cost is in millionths and time in milliseconds.

local budgets = {}
do
  local changed
  on_begin(function() changed = nil end)

  local account = per_call(function(name)
    return decode(call('GET', prefix .. 'spent:' .. name)) or {calls = 0, cost = 0, ms = 0}
  end)

  local function refusal(owner, budget, spent, cost)
    local function over(what)
      return {code = 'over_budget', message = owner .. ' has used up its budget of ' .. what .. '. Make no more such calls.'}
    end
    if budget.calls and spent.calls >= budget.calls then return over(whole(budget.calls) .. ' calls') end
    if budget.cost and spent.cost + math.max(cost, 1) > budget.cost and (cost > 0 or spent.cost > 0) then
      return over(budget.cost / 1e6 .. ' in cost (' .. spent.cost / 1e6 .. ' spent, and this call declares ' .. cost / 1e6 .. ')')
    end
    if budget.ms and spent.ms >= budget.ms then return over(budget.ms / 1000 .. ' s of tool time') end
  end

  function budgets.charge(action, calls, cost, ms)
    if not (action.run or action.accounts) then return end
    local function add(spent)
      spent.calls, spent.cost, spent.ms = spent.calls + calls, spent.cost + cost, spent.ms + ms
    end
    for _, run in ipairs(runs.chain(action.run)) do
      add(run.spent)
      runs.touch(run)
    end
    if not action.accounts then return end
    for name, ends_at in pairs(action.accounts) do
      add(account(name))
      changed = changed or {}
      changed[name] = ends_at
    end
  end

  -- Takes one call and the declared cost from every budget, or from none and returns the error.
  function budgets.reserve(action)
    if not (action.run or setting('policy')) then return nil end
    local cost, planners, accounts = action.cost or 0, {[action.planner] = true}, nil
    for _, run in ipairs(runs.chain(action.run)) do
      planners[run.planner] = true
      local error = run.budget and refusal('The run ' .. run.id, run.budget, run.spent, cost)
      if error then return error end
    end
    for planner in pairs(planners) do
      local budget = (policy.of(planner) or {}).budget
      if budget then
        local ends_at = budget.period and (math.floor(now / budget.period) + 1) * budget.period or 0
        local name = planner .. '/' .. whole(ends_at)
        local error = refusal('The planner ' .. planner, budget, account(name), cost)
        if error then return error end
        accounts = accounts or {}
        accounts[name] = ends_at
      end
    end
    action.accounts = accounts
    budgets.charge(action, 1, cost, 0)
  end

  on_reply(function()
    for name, ends_at in pairs(changed or NONE) do
      call('SET', prefix .. 'spent:' .. name, encode(account(name)))
      if ends_at > 0 then call('PEXPIRE', prefix .. 'spent:' .. name, math.max(1, ends_at - now)) end
    end
  end)
end

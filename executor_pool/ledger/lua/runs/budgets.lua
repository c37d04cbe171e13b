--@include policy
--@include runs
--@include tenant_budgets
-- Budgets. An action is charged to its run, that run's ancestors, each of their planners and its tenant.
-- Cost is in millionths and time in milliseconds. spending.lua describes what is `spent`.

local budgets = {}
do
  local is_tenants = tenant_budgets.is_tenants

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

  local function is_under_any(action) return action.run or action.accounts or tenant_budgets.of(action.tenant) end

  local function add(action, calls, cost, ms, waiting)
    for _, run in ipairs(runs.chain(action.run)) do
      spending.add(run.spent, calls, cost, ms, waiting)
      runs.touch(run)
    end
    for name in pairs(action.accounts or NONE) do spending.add(spending.change(name), calls, cost, ms, waiting) end
  end

  -- Moves an action to its tenant's current account. It may have been accepted in an earlier period, or before the
  -- tenant had a budget, or be the pool's own. `cost` is what it has cost so far.
  local function follow_tenant(action, cost)
    local budget, name, ends_at = tenant_budgets.of(action.tenant)
    if not budget or (action.accounts or NONE)[name] then return end
    local accounts = {[name] = ends_at}
    for other, other_ends_at in pairs(action.accounts or NONE) do accounts[other] = not is_tenants(other) and other_ends_at or nil end
    action.accounts = accounts
    if not action.ended_at then spending.add(spending.change(name), action.internal and 0 or 1, cost, 0, 0) end
  end

  -- `cost` is already part of the action's, unless `calls` takes the whole action off its budgets or puts it back.
  function budgets.charge(action, calls, cost, ms)
    if action.unjudged or not is_under_any(action) then return end
    if action.undoes or (action.first_started_at and calls == 0) then follow_tenant(action, (action.cost or 0) - cost) end
    add(action, calls, cost, ms, action.first_started_at and 0 or cost)
  end

  local function count_waiting(action, sign)
    if action.cost and (action.run or action.accounts) then add(action, 0, 0, 0, sign * action.cost) end
  end

  -- Its first attempt came to nothing, so it counts as waiting again.
  function budgets.note_taken_back(action) count_waiting(action, 1) end

  -- Puts each budget that the action is under now to `judge(owner, budget, spent, account)`. Returns the first error;
  -- or nil and the accounts, each with the end of its period. An undo's calls are counted, and never refused.
  local function check(action, judge)
    local planners, accounts = {[action.planner] = true}, nil
    local function check_account(owner, budget, name, ends_at)
      accounts = accounts or {}
      accounts[name] = ends_at
      return not action.cleanup and judge(owner, budget, spending.of(name), name)
    end
    for _, run in ipairs(runs.chain(action.run)) do
      planners[run.planner] = true
      local error = run.budget and not action.cleanup and judge('The run ' .. run.id, run.budget, run.spent)
      if error then return error end
    end
    for planner in pairs(planners) do
      local budget = (policy.of(planner) or NONE).budget
      local error = budget and check_account('The planner ' .. planner, budget, spending.account(planner, budget))
      if error then return error end
    end
    local budget, name, ends_at = tenant_budgets.of(action.tenant)
    local error = budget and check_account('The tenant ' .. action.tenant, budget, name, ends_at)
    if error then return error end
    return nil, accounts
  end

  -- Takes one call and the declared cost from every budget, or from none and returns the error.
  function budgets.reserve(action)
    if action.unjudged or not (setting('policy') or is_under_any(action)) then return nil end
    local cost = action.cost or 0
    local error, accounts = check(action, function(owner, budget, spent) return refusal(owner, budget, spent, cost) end)
    if error then return error end
    action.accounts = accounts
    budgets.charge(action, 1, cost, 0)
  end

  -- Raises or lowers an accepted action's cost, or returns the error of a budget that has no room for that.
  function budgets.add_cost(action, cost)
    local error = cost > 0 and is_under_any(action)
      and check(action, function(owner, budget, spent) return refusal(owner, {cost = budget.cost}, spent, cost) end)
    if error then return error end
    action.cost = (action.cost or 0) + cost
    budgets.charge(action, 0, cost, 0)
  end

  -- The error of a budget that was used up while the action waited: by the time or the reported cost of earlier calls,
  -- by a model, or because an operator has lowered it.
  function budgets.refusal_at_start(action)
    if action.first_started_at or action.internal or action.read_shared or not is_under_any(action) then return nil end
    local cost = action.cost or 0
    return (check(action, function(owner, budget, spent, name)
      local is_charged = not name or (action.accounts or NONE)[name]
      if is_tenants(name) and not is_charged then return refusal(owner, budget, spent, cost) end
      local own = is_charged and cost or 0
      local others = {calls = spent.calls - 1, cost = spent.cost - math.max(spent.waiting or 0, own), ms = spent.ms}
      return refusal(owner, {calls = is_tenants(name) and budget.calls, cost = budget.cost, ms = budget.ms}, others, own)
    end))
  end

  -- Its first attempt is claimed. If a new period has begun since it was accepted, what it reports counts in that one.
  function budgets.note_start(action)
    count_waiting(action, -1)
    follow_tenant(action, action.cost or 0)
    for _, ends_at in pairs(action.accounts or NONE) do
      if ends_at > 0 and ends_at <= now then
        action.accounts = select(2, check(action, function() end))
        return
      end
    end
  end
end

--@include policy
--@include runs
-- Budgets. An action is charged to its run, that run's ancestors and each of their planners.
-- Cost is in millionths and time in milliseconds. Of what is `spent`, the declared cost of the calls that have yet
-- to start is also counted as `waiting`.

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

  local function add(action, calls, cost, ms, waiting)
    local function add_to(spent)
      spent.calls, spent.cost, spent.ms = spent.calls + calls, math.max(0, spent.cost + cost), spent.ms + ms
      if waiting ~= 0 then spent.waiting = math.max(0, (spent.waiting or 0) + waiting) end
    end
    for _, run in ipairs(runs.chain(action.run)) do
      add_to(run.spent)
      runs.touch(run)
    end
    for name, ends_at in pairs(action.accounts or NONE) do
      add_to(account(name))
      changed = changed or {}
      changed[name] = ends_at
    end
  end

  function budgets.charge(action, calls, cost, ms)
    if action.unjudged or not (action.run or action.accounts) then return end
    add(action, calls, cost, ms, action.first_started_at and 0 or cost)
  end

  local function count_waiting(action, sign)
    if action.cost and (action.run or action.accounts) then add(action, 0, 0, 0, sign * action.cost) end
  end

  -- Its first attempt came to nothing, so it counts as waiting again.
  function budgets.note_taken_back(action) count_waiting(action, 1) end

  -- Puts each budget that the action is under now to `judge(owner, budget, spent)`. Returns the first error;
  -- or nil and the planners' accounts, each with the end of its period. An undo's calls are counted, and never refused.
  local function check(action, judge)
    local planners, accounts = {[action.planner] = true}, nil
    for _, run in ipairs(runs.chain(action.run)) do
      planners[run.planner] = true
      local error = run.budget and not action.cleanup and judge('The run ' .. run.id, run.budget, run.spent)
      if error then return error end
    end
    for planner in pairs(planners) do
      local budget = (policy.of(planner) or {}).budget
      if budget then
        local ends_at = budget.period and (math.floor(now / budget.period) + 1) * budget.period or 0
        local name = planner .. '/' .. whole(ends_at)
        local error = not action.cleanup and judge('The planner ' .. planner, budget, account(name), name)
        if error then return error end
        accounts = accounts or {}
        accounts[name] = ends_at
      end
    end
    return nil, accounts
  end

  -- Takes one call and the declared cost from every budget, or from none and returns the error.
  function budgets.reserve(action)
    if action.unjudged or not (action.run or setting('policy')) then return nil end
    local cost = action.cost or 0
    local error, accounts = check(action, function(owner, budget, spent) return refusal(owner, budget, spent, cost) end)
    if error then return error end
    action.accounts = accounts
    budgets.charge(action, 1, cost, 0)
  end

  -- Raises or lowers an accepted action's cost, or returns the error of a budget that has no room for that.
  function budgets.add_cost(action, cost)
    local error = cost > 0 and (action.run or action.accounts)
      and check(action, function(owner, budget, spent) return refusal(owner, {cost = budget.cost}, spent, cost) end)
    if error then return error end
    action.cost = (action.cost or 0) + cost
    budgets.charge(action, 0, cost, 0)
  end

  -- The error of a budget that calls before this one have used up while it waited, by their time or their reported cost.
  function budgets.refusal_at_start(action)
    if action.first_started_at or action.internal or action.read_shared or not (action.run or action.accounts) then return nil end
    local cost = action.cost or 0
    return (check(action, function(owner, budget, spent, name)
      local own = (not name or (action.accounts or NONE)[name]) and cost or 0
      local started = {cost = spent.cost - math.max(spent.waiting or 0, own), ms = spent.ms}
      return refusal(owner, {cost = budget.cost, ms = budget.ms}, started, own)
    end))
  end

  -- Its first attempt is claimed. If a new period has begun since it was accepted, what it reports counts in that one.
  function budgets.note_start(action)
    count_waiting(action, -1)
    for _, ends_at in pairs(action.accounts or NONE) do
      if ends_at > 0 and ends_at <= now then
        action.accounts = select(2, check(action, function() end))
        return
      end
    end
  end

  on_reply(function()
    for name, ends_at in pairs(changed or NONE) do
      call('SET', prefix .. 'spent:' .. name, encode(account(name)))
      if ends_at > 0 then call('PEXPIRE', prefix .. 'spent:' .. name, math.max(1, ends_at - now)) end
    end
  end)
end

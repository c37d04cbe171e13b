--@include spending
-- Which budget a tenant has. The name "*" stands for each tenant that the policy does not name.
--
-- The policy holds one under "[tenant] <name>", and has the field "[tenants]" if it holds any. The hash `budgets` has
-- the figures that operators have set in place of those, in which `false` lifts one. `has_budgets` in `meta` says that
-- there have been such, so that other pools need not look.

local tenant_budgets = {OWNER = '[tenant] '}
do
  local KEY = prefix .. 'budgets'

  -- For a field of the policy, or the name of an account.
  function tenant_budgets.is_tenants(name) return name and string.sub(name, 1, #tenant_budgets.OWNER) == tenant_budgets.OWNER end

  local in_policy = cached(function(field) return setting('policy') and decode(call('HGET', prefix .. 'policy', field)) end)
  local overrides = per_call(function(tenant) return setting('has_budgets') and decode(call('HGET', KEY, tenant)) end)

  local function overridden(budget, tenant)
    if not overrides(tenant) then return budget end
    local merged = {}
    for _, figures in ipairs({budget, overrides(tenant)}) do
      for name, value in pairs(figures) do merged[name] = value or nil end
    end
    return merged
  end

  local function stated(tenant) return in_policy('[tenants]') and in_policy(tenant_budgets.OWNER .. tenant) end

  local budget_of = per_call(function(tenant)
    local budget = overridden(stated(tenant) or overridden(stated('*') or NONE, '*'), tenant)
    return (budget.calls or budget.cost or budget.ms) and budget
  end)

  -- The budget, if any; the name of its account; and the end of its period.
  function tenant_budgets.of(tenant)
    local budget = tenant and (setting('has_budgets') or in_policy('[tenants]')) and budget_of(tenant)
    if budget then return budget, spending.account(tenant_budgets.OWNER .. tenant, budget) end
  end

  -- Puts budgets, by tenant, in place of those among the `entries` of a policy that is about to be stored.
  function tenant_budgets.state(entries, stated_budgets, digest)
    for field in pairs(entries) do
      if tenant_budgets.is_tenants(field) then entries[field] = nil end
    end
    for tenant, budget in pairs(stated_budgets) do entries[tenant_budgets.OWNER .. tenant] = encode(budget) end
    entries['[tenants]'] = digest and encode({digest = digest})
  end

  function tenant_budgets.is_overridden(tenant) return overrides(tenant) ~= nil end

  -- Stores what an operator has set, or with no `json` drops it. It shows from the next operation on.
  local function store(tenant, json)
    mirror.note('budgets', tenant)
    if not json then return call('HDEL', KEY, tenant) end
    call('HSET', KEY, tenant, json)
    if not meta.has_budgets then
      set_meta('has_budgets', '1')
      new_version()
    end
  end

  mirror.define('budgets', {is_hash = true, write = store})

  -- Changes the given figures, and leaves the others. Without any, the policy's hold again.
  function tenant_budgets.override(tenant, figures)
    local merged = figures and (overrides(tenant) or {})
    for name, value in pairs(figures or NONE) do merged[name] = value end
    store(tenant, merged and encode(merged))
  end

  -- Why no model may be asked for this tenant, if none may.
  function tenant_budgets.obstacle(tenant)
    local budget, name = tenant_budgets.of(tenant)
    if budget and budget.cost and spending.of(name).cost >= budget.cost then
      return 'the tenant ' .. tenant .. ' has used up its budget of ' .. budget.cost / 1e6 .. ' in cost'
    end
  end
end

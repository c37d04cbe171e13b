-- Reads or changes tenants' budgets.
--
-- Request: one of these.
--   {tenants}                       Reply: for each a `Standing`, see ledger/budgets.py.
--   {tenant, figures, by, reason}   Sets those figures, or with none goes back to the policy's. Reply: {}. Events: command.
--   {known}                         Each {tenant, since, calls, cost} is what the audit has of a period. Reply: {}.

if request.tenant then
  server.replicate()
  tenant_budgets.override(request.tenant, request.figures)
  journal.command('budget', {name = request.tenant, override = request.figures})
end

for _, known in ipairs(request.known or NONE) do
  local budget, account = tenant_budgets.of(known.tenant)
  if budget and periods.current(budget.period) == known.since then spending.raise(account, known) end
end
if not request.tenants then return reply('{}') end

local standings = {}
for i, tenant in ipairs(request.tenants) do
  local budget, account = tenant_budgets.of(tenant)
  local began_at, ends_at = periods.current(budget and budget.period)
  standings[i] = encode({budget = budget, spent = budget and spending.of(account), began_at = began_at, ends_at = ends_at,
    overridden = tenant_budgets.is_overridden(tenant)})
end
return reply(array(standings))

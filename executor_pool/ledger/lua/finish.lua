--@include outcomes
-- Takes a batch of reports from a worker's attempts.
--
-- Request: {reports = [{id, lease, ...}]}. A report is an outcome (see outcomes.lua), with
--   `lingering` if the attempt's code still runs; or, without `kind`, a `checkpoint`, `progress` or
--   `late_start`: middleware held the tool back until now, and this many ms remain to the provider.
-- A report counts only under the lease of the action's latest attempt, so one that is sent again,
-- or comes from a worker that was given up, cannot overwrite a newer attempt.
-- Reply: {due_in}. Events: ended, retrying, handed_back, fell_back, amended.

local function note(action, report)
  if report.checkpoint then call('HSET', actions.key(action.id), 'checkpoint', report.checkpoint) end
  if report.late_start then
    gates.recount(action, now + tonumber(report.late_start))
    actions.save(action)
  end
  if report.progress then
    call('HSET', actions.key(action.id), 'progress', report.progress)
    results.send(action, 'progress', report.progress)
  end
end

write_even_if_full()
for _, report in ipairs(request.reports) do
  local action = actions.load(report.id)
  if action and action.lease == report.lease then
    if action.status == 'running' then
      if report.kind then outcomes.apply(action, report) else note(action, report) end
    elseif action.status == 'unknown' and report.kind then
      outcomes.apply_late(action, report)
    end
  end
  if report.kind and not report.lingering then outcomes.release(report.id, report.lease, action) end
end
return reply_with_due({})

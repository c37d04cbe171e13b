-- Erases the contents of runs, in the archive too. A loop that is being driven loses its lease.
--
-- Request: {ids = refs, subjects = whether those go too, records, dry_run, by, reason}. With `records`, those follow
--   when their time is up, unless the runs are used again.
-- Reply: for each run "erased", or "missing" if it held nothing. Events: erased, command.

local function erase(ref)
  local run = runs.get(ref)
  local holds_any = run and (archive.has_contents(run) or (request.subjects and run.subjects))
  if request.dry_run then return holds_any and 'erased' or 'missing' end
  removal.announce('run ' .. ref)  -- the audit may have what Redis has not
  if run and run.parent then past.erase(ref) end
  if run then archive.erase_contents(run) end
  if run then set_meta('runs_erased', whole(micros)) end  -- see claim_steps.lua
  if run and request.subjects then runs.forget_subjects(run) end
  if run and request.records then run.erased_at = now end
  if holds_any then journal.command('erase', {name = refs.of(run.planner, run.id), tenant = run.tenant}) end
  return holds_any and 'erased' or 'missing'
end

server.replicate()
local replies = {}
for i, ref in ipairs(request.ids) do replies[i] = '"' .. erase(ref) .. '"' end
return reply(array(replies))

-- Erases the conversations and memory of runs. A loop that is being driven loses its lease. A run that
-- had a loop is cancelled, since a new loop would get the erased calls back under their keys.
--
-- Request: {ids = refs, subjects = whether those go too, dry_run, by, reason}.
-- Reply: for each run "erased", or "missing" if it held nothing. Events: erased, command.

local function erase(ref)
  local run = runs.get(ref)
  if not request.dry_run then
    removal.announce('run ' .. ref)  -- the audit may have what Redis has forgotten
    runs.forget_users(ref)
  end
  if not (run and (removal.has_contents(ref) or (request.subjects and run.subjects))) then return 'missing' end
  if not request.dry_run then
    run.cancelled = run.cancelled or call('EXISTS', loops.key(ref)) == 1 or nil
    if request.subjects then run.subjects = nil end
    runs.touch(run)
    removal.drop_contents(ref)
    journal.command('erase', {name = refs.of(run.planner, run.id), tenant = run.tenant})
  end
  return 'erased'
end

server.replicate()
local replies = {}
for i, ref in ipairs(request.ids) do replies[i] = '"' .. erase(ref) .. '"' end
return reply(array(replies))

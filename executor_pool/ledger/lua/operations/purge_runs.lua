-- Ends the contents of closed runs now, and lets those of other idle runs leave for the archive.
-- A run's rules and what it has spent stay.
--
-- Request: {ids = refs, dry_run, by, reason}. Reply: for each run "purged", "open", "live" or "missing". Events: command.

local function purge(ref)
  local run = runs.get(ref)
  if not (run and archive.has_contents(run)) or (run.away and not run.closed_at) then return 'missing' end
  local state = loops.state(loops.load(ref))
  if run.open > 0 or (state ~= 'idle' and state ~= 'calls') or archive.has_mail(ref) then return 'open' end
  if not run.closed_at and runs.is_of_paused_turn(run) then return 'open' end
  if request.dry_run then return run.closed_at and 'purged' or 'live' end
  if not run.closed_at then
    run.leaves = not run.rests or nil
    runs.save(run)
    archive.ask_for_copy(run)
    return 'live'
  end
  archive.drop_contents(run)
  journal.command('purge', {name = refs.of(run.planner, run.id), tenant = run.tenant})
  return 'purged'
end

if not request.dry_run then server.replicate() end
local replies = {}
for i, ref in ipairs(request.ids) do replies[i] = '"' .. purge(ref) .. '"' end
return reply(array(replies))

-- Frees the transcripts and memory of runs that are over. A run's rules, what it has spent and its
-- calls' keys stay for their usual time.
--
-- Request: {ids = refs, dry_run, by, reason}. Reply: for each run "purged", "open" or "missing". Events: command.

local function purge(ref)
  local run, loop = runs.get(ref), loops.load(ref)
  if not run or not removal.has_contents(ref) then return 'missing' end
  local state = loops.state(loop)
  if not (run.closed_at or loop.phase == 'stopped') or run.open > 0 or (state ~= 'idle' and state ~= 'calls') then return 'open' end
  if not request.dry_run then
    removal.drop_contents(ref)
    journal.command('purge', {name = refs.of(run.planner, run.id), tenant = run.tenant})
  end
  return 'purged'
end

if not request.dry_run then server.replicate() end
local replies = {}
for i, ref in ipairs(request.ids) do replies[i] = '"' .. purge(ref) .. '"' end
return reply(array(replies))

-- Frees the transcripts and memory of runs that are over. A run's rules, what it has spent and its
-- calls' keys stay for their usual time.
--
-- Request: {ids = refs, dry_run, by, reason}. Reply: for each run "purged", "open" or "missing". Events: command.

local function purge(ref)
  local run, loop = runs.get(ref), loops.load(ref)
  if not run or not removal.has_contents(ref) then return 'missing' end
  local head = decode(loop.head)
  local reason = head and type(head.stop) == 'table' and head.stop.reason
  local is_over = run.closed_at or (loop.phase == 'stopped' and reason ~= 'needs_input')
  if not is_over or run.open > 0 or loops.is_driven(loop) or loops.is_ready(loop) then return 'open' end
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

-- Ends the contents of runs that have moved to the archive, or are about to, and were last used before a time.
--
-- Request: {ids = refs, before}. Reply: for each run "pruned", or "open" if the archive must keep it.

local function prune(ref)
  local run = runs.get(ref)
  if not (run and (run.away or run.rests or run.leaves)) then return 'pruned' end
  if run.active_at >= request.before or archive.is_busy(run) then return 'open' end
  archive.drop_contents(run)
  return 'pruned'
end

server.replicate()
local replies = {}
for i, ref in ipairs(request.ids) do replies[i] = '"' .. prune(ref) .. '"' end
return reply(array(replies))

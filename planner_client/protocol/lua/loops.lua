--@include loops
-- Reads the loops of runs. It keeps no run alive, and drops from the lists what can no longer be listed.
--
-- Request: {refs, ready}. Reply: the views of those that exist and, with `ready`, can go on.

write_even_if_full()
local views = {}
for _, ref in ipairs(request.refs) do
  local loop = loops.load(ref)
  if not loop.head then
    loops.unlist(ref)
  elseif not request.ready or loops.is_ready(loop) then
    views[#views + 1] = loops.view(loop)
  elseif loops.is_cancelled(ref) then
    call('ZREM', loops.open_key(runs.get(ref).planner), ref)
  end
end
return reply(array(views))

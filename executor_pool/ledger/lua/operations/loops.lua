-- Reads a page of the list of loops. It keeps no run alive, and drops from the list what is no longer kept.
--
-- Request: {planner, run_id, ready, from, file}. With `ready` and `planner` the oldest come first, else the latest.
--   With `file` it shows none, and puts those that the first release saved where `serve` finds them.
-- Reply: {loops = the views of those that match, next = where the next page starts}.

local PAGE = 200
local is_by_age = request.ready and request.planner
local index = is_by_age and loops.open_key(request.planner) or prefix .. 'loops'
local page = call(is_by_age and 'ZRANGE' or 'ZREVRANGE', index, request.from, request.from + PAGE - 1)
local found, dropped = {}, 0
for _, ref in ipairs(page) do
  local planner, id = refs.parts(ref)
  local loop = (request.planner or planner) == planner and (request.run_id or id) == id and loops.load(ref)
  if loop and not loop.head then
    loops.unlist(ref)
    dropped = dropped + 1
  elseif loop and request.file then
    if loop.is_unfiled and not loops.is_cancelled(ref) then
      loops.wait_for(loop, loop.waits_for)
      loops.file(loop)
    end
  elseif loop and (not request.ready or loops.is_ready(loop)) then
    found[#found + 1] = loops.view(loop)
  elseif loop and is_by_age and loops.is_cancelled(ref) then
    dropped = dropped + call('ZREM', index, ref)
  end
end
return reply('{"loops":' .. array(found) .. member('next', #page == PAGE and request.from + PAGE - dropped) .. '}')

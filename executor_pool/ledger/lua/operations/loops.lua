-- Reads a page of the list of loops. It keeps no run alive, and drops from the list what is no longer kept.
--
-- Request: {planner, run_id, ready, start}. With `ready` and `planner` the oldest come first, else the latest.
-- Reply: {loops = the views of those that match, next = where the next page starts}.

local PAGE = 200
local is_by_age = request.ready and request.planner
local index = is_by_age and loops.open_key(request.planner) or prefix .. 'loops'
local page = call(is_by_age and 'ZRANGE' or 'ZREVRANGE', index, request.start, request.start + PAGE - 1)
local found, dropped = {}, 0
for _, ref in ipairs(page) do
  local planner, id = refs.parts(ref)
  local loop = (request.planner or planner) == planner and (request.run_id or id) == id and loops.load(ref)
  if loop and not loop.head then
    loops.unlist(ref)
    dropped = dropped + 1
  elseif loop and (not request.ready or loops.is_ready(loop)) then
    found[#found + 1] = loops.view(loop)
  end
end
return reply('{"loops":' .. array(found) .. member('next', #page == PAGE and request.start + PAGE - dropped) .. '}')

-- Finds what an interrupt cancels: a turn's open calls, and the calls that those have submitted and that have not started.
--
-- Request: {ref, keys = digests of the callers' keys of the turn's calls, after = where the last page ended}.
-- Reply: {ids = for each key the id that it leads to, or "", open = a page of those to cancel, after = if there are more}.

local PAGE, DEEPEST = 64, 16
local ids, is_own, open, from = {}, {}, {}, math.huge
for i, digest in ipairs(request.keys) do
  local action = keys.callers_action(digest)
  ids[i] = encode(action and actions.load(action.id) and action.id or '')
  if action and action.run == request.ref then is_own[action.id], from = true, math.min(from, action.order) end
end

local function is_part_of_turn(action)
  for _ = 1, DEEPEST do
    if not action or is_own[action.id] then return action ~= nil end
    action = actions.load(action.parent)
  end
end

local start = request.after and '(' .. whole(request.after) or from < math.huge and whole(from) or '+inf'
local page = call('ZRANGEBYSCORE', prefix .. 'run-actions:' .. request.ref, start, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
for i = 1, #page, 2 do
  local action = actions.load(page[i])
  if action and not action.ended_at and (is_own[action.id] or (not action.first_started_at and is_part_of_turn(action))) then
    open[#open + 1] = encode(action.id)
  end
end
return reply('{"ids":' .. array(ids) .. member('open', array(open)) .. member('after', #page == 2 * PAGE and page[#page]) .. '}')

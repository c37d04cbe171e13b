-- The published tools, a page at a time. Request: {known = the version that the planner has, cursor}.
-- Reply: {version, salt, tools = {name = JSON}, cursor = that of the next page, if any, rules = the policy's, as JSON},
--   without the last three if that version is still current.

local TO_A_PAGE = 64
local answer = {version = setting('catalog') or '', salt = setting('salt') or ''}
if answer.version ~= request.known then
  local cursor, flat = unpack(call('HSCAN', prefix .. 'tools', request.cursor or '0', 'COUNT', TO_A_PAGE))
  answer.tools, answer.cursor = {}, tostring(cursor) ~= '0' and tostring(cursor) or nil
  for i = 1, #flat, 2 do answer.tools[flat[i]] = flat[i + 1] end
  answer.rules = not request.cursor and policy.rules() and encode(policy.rules()) or nil
end
return encode(answer)

-- Cancels those calls of a failing program that have not started, a page at a time and newest first.
--
-- Request: {id, lease, before}. Reply: {writes = [{action, input}], before = what to send for the next page, if any}.
-- Events: ended.

if not programs.under_lease(request.id, request.lease) then return reply('{"writes":[]}') end
server.replicate()
local page, before = programs.withdraw_page(request.id, request.before)
local writes = {}
for _, action in ipairs(page) do
  if (action.effect or (catalog.rules(action.tool) or NONE).effect) ~= 'read' then
    local input = action.input and (actions.payload(action, 'shown_input') or action.input)
    writes[#writes + 1] = '{"action":' .. views.summary(action) .. member('input', input) .. '}'
  end
end
return reply('{"writes":' .. array(writes) .. member('before', before and encode(before)) .. '}')

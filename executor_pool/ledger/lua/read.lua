--@include actions
--@include waiting
-- Reads actions as an operator may see them: masked, and with the reason they wait.
--
-- Request: {ids, brief}. `brief` leaves out the input, the output and the last attempt's report.
-- Reply: for each id null or {action, waiting, input, output, report, progress}.

local views = {}
for i, id in ipairs(request.ids) do
  local action = actions.load(id)
  views[i] = 'null'
  if action then
    local why = waiting(action)
    local stored = request.brief and {} or call('HMGET', actions.key(id),
      'shown_input', 'input', 'shown_output', 'output', 'report', 'progress')
    views[i] = '{"action":' .. encode(action) .. member('waiting', why and encode(why))
      .. member('input', stored[1] or stored[2]) .. member('output', stored[3] or stored[4])
      .. member('report', stored[5]) .. member('progress', stored[6]) .. '}'
  end
end
return array(views)

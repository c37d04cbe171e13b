-- Undoes writes of a run, in the order given. Sent again, it finds the same undos.
--
-- Request: {runs = specs from the root down, ids}. Reply: {error}, or for each id {undo = its id}, {error},
--   {covered_by = the outer call whose undo stands for it}, or {} if the run has only joined the write.
-- Events: submitted.

local run, error = runs.open(request.runs)
if not run then return reply({error = error}) end
server.replicate()
local replies = {}
for i, id in ipairs(request.ids) do
  local action = actions.load(id)
  replies[i] = encode(action and undo.begin(action, run.ref) or {error = {code = 'no_undo', message = 'It is no longer kept.'}})
end
return reply(array(replies))

-- Writes to a run's memory, all or nothing.
--
-- Request: {runs = specs from the root down, values = {name = JSON, or '' to forget it}}.
-- Reply: {} or {error}.

if server.is_full then return redis.error_reply('OOM nothing can be remembered') end
server.replicate()
local run, error = runs.open(request.runs)
if not run then return reply({error = error}) end

local changes = {}
for name, json in pairs(request.values) do changes[name] = {value = json} end
if not run_memory.save(run.ref, changes) then return reply({error = {message = run_memory.FULL .. ' Nothing was saved.'}}) end
return reply('{}')

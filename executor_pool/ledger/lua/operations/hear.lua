-- Adds a user's message to a run's past, for a loop that the pool does not keep.
--
-- Request: {runs = specs from the root down, heard = a `Heard` (see wire.py)}.
-- Reply: {}, {error}, or {salt} with nothing done, to ask for the words' digests under it.

local question = past.question_about(request.heard)
if question then return encode(question) end
if server.is_full then return redis.error_reply('OOM nothing can be remembered') end
server.replicate()
local run, error = runs.open(request.runs)
if not run then return reply({error = error}) end
past.hear(run.ref, request.heard)
return reply('{}')

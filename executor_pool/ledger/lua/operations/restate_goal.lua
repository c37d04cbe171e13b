-- Replaces the first step of a run's loop with one that lists further secrets. It needs no lease, as no driver changes that step.
--
-- Request: {runs = specs from the root down, step, audit = the lines that are clues to those secrets}. Reply: {} or {error}.
-- Events: conversation.

local ref, refusal = runs.find(request.runs)
if refusal then return encode({error = refusal}) end
if (loops.load(ref).steps or 0) == 0 then return '{}' end
server.replicate()
call('HSET', loops.key(ref), '1', request.step)
runs.touch(runs.get(ref))  -- so that it is copied to the audit again
if request.audit then loops.audit(runs.get(ref), request.audit) end
return reply('{}')

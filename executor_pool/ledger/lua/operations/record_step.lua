-- Records a program's next step. Request: {id, lease, number, step}. Sent again, it changes nothing.
-- Reply: {}, or {stale} if the attempt may not go on: it was cancelled or given up, or earlier steps were lost.
--
-- It waits for no replica. The submit of any call that follows from the step does, and so covers it.

local program = programs.under_lease(request.id, request.lease)
local recorded = program and program.steps or 0
if not program or program.cancel or request.number > recorded + 1 then return reply({stale = true}) end
if request.number > recorded then
  call('HSET', programs.key(program.id), whole(request.number), request.step)
  -- It is getting on, so the attempts that were lost on the way no longer count against it.
  program.steps, program.losses, program.earlier_attempts = request.number, nil, program.attempts > 1 and program.attempts - 1 or nil
  actions.save(program)
end
return reply('{}')

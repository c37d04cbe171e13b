-- Records a program's next step. Request: {id, lease, number, step, read = {id = ended_at} of the calls whose
--   outputs it used}. Sent again, it changes nothing.
-- Reply: {}, or {stale} if the attempt may not go on: it was cancelled or given up, or a failover has lost
--   earlier steps, or the outcome of a read, which may then come out otherwise.
--
-- The replicas must hold the step before its calls are sent. A submit is sent again to a promoted replica, and a
-- step that was lost there could be taken with other answers, and make the same write with other arguments.

local program = programs.under_lease(request.id, request.lease)
local recorded = program and program.steps or 0
if not program or program.cancel or request.number > recorded + 1 then return reply({stale = true}) end
server.replicate(true)
if request.number > recorded then
  local ids = {}
  for id in pairs(request.read) do ids[#ids + 1] = id end
  actions.prefetch(ids)
  for id, ended_at in pairs(request.read) do
    if (actions.load(id) or NONE).ended_at ~= ended_at then return reply({stale = true}) end
  end
  call('HSET', programs.key(program.id), whole(request.number), request.step)
  -- It is getting on, so the attempts that were lost on the way no longer count against it.
  program.steps, program.losses, program.earlier_attempts = request.number, nil, program.attempts > 1 and program.attempts - 1 or nil
  actions.save(program)
end
return reply('{}')

-- Opens a run, and closes it or marks it cancelled.
--
-- Request: {runs = specs from the root down, close, cancel}. Reply: {spent} or {error}.

local run, error = runs.open_record(request.runs)
if not run then return reply({error = error}) end
if request.close then run.closed_at = run.closed_at or now end
if request.cancel then
  run.cancelled = true
  if not run.epoch and (archive.last_event(run) or '0') ~= '0' then runs.ask_back(run) end  -- to tell its followers
  local loop = loops.load(run.ref)
  if loop.head then
    step_actions.wake(loop)
    loops.store(loop)
  end
  server.replicate()
end
return reply({spent = run.spent})

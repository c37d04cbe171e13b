-- Marks a run as interrupted, if it is under way or has paused in the middle of a turn. Its driver records that.
--
-- Request: {runs = specs from the root down, token}. `token` tells a request that is sent again, which must not
--   interrupt the answer to a later message.
-- Reply: {missing}, {error}, or {loop = its view, done = whether there was anything to interrupt}.

local ref, refusal = runs.find(request.runs)
if refusal then return reply({error = refusal}) end
local loop = loops.load(ref)
if not loop.head then return reply({missing = true}) end
if not loop.listed then
  return reply({error = {message = 'The run ' .. runs.get(ref).id .. " is a delegate's. Interrupt its parent."}})
end

local state, name = loops.state(loop), 'told interrupt ' .. request.token
local is_done = call('HEXISTS', loops.key(ref), name) == 1 or loop.interrupted == (loop.sent or 0)
local is_under_way = loop.phase ~= 'stopped' or loops.unread(loop) > 0 or (state ~= 'idle' and state ~= 'calls')
if not is_done and is_under_way and not loops.is_cancelled(ref) then
  is_done, loop.interrupted, loop.interrupts = true, loop.sent or 0, (loop.interrupts or 0) + 1
  call('HSET', loops.key(ref), name, '')
  step_actions.wake(loop)
  if state ~= 'driven' then  -- no process may be up to say so
    run_events.drop_draft(loop)
    loops.tell(loop, '{"kind":"stop","stop":"interrupted"}', 'interrupted ' .. whole(loop.interrupts))
    loops.announce(loop)
  end
  loops.store(loop)
end
server.replicate()
return reply('{"done":' .. tostring(is_done) .. member('loop', loops.view(loop)) .. '}')

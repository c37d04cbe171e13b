-- Adds messages to runs' inboxes, once for each key, and starts the loops that do not exist.
--
-- Request: a list of {runs = specs from the root down, key = a digest, message = JSON, event = JSON, agent,
--   head = that of a new loop, driver = the sender's token if it drives the run}.
-- Reply: for each {cursor = that of the message's event}, {full} or {error}.

local MEMORY_SHARE = 0.8  -- the rest is for the runs that were accepted to finish in

local function send(sent)
  local ref, refusal = runs.find(sent.runs)
  if refusal then return {error = refusal} end
  local loop, key = loops.load(ref), loops.key(ref)
  local earlier = call('HGET', key, 'key ' .. sent.key)
  if earlier then return {cursor = earlier} end
  if server.would_pass(MEMORY_SHARE, 2 * #sent.message) then return {full = true} end
  local run = runs.open(sent.runs)
  if loops.is_cancelled(ref) then
    return {error = {message = 'The run ' .. run.id .. ' was cancelled, and takes no more messages. Use a new id.'}}
  end
  if not loop.head then loop.head, loop.agent, loop.listed, loop.phase = sent.head, 'agent', '1', 'stopped' end
  if not sent.driver then
    if not loop.listed then
      return {error = {message = 'The run ' .. run.id .. " is a delegate's. Send the message to its parent."}}
    end
    loop.chat = '1'
  end
  loop.agent, loop.sent = sent.agent or loop.agent, (loop.sent or 0) + 1
  run_events.add(loop, sent.event)
  call('HSET', key, 'message ' .. whole(loop.sent), sent.message, 'key ' .. sent.key, loop.last_event)
  server.note_stored(2 * #sent.message)
  loops.touch(loop)
  loops.file(loop)
  return {cursor = loop.last_event}
end

if server.lacks_replicas() then return redis.error_reply(server.NO_REPLICAS) end
server.replicate(true)
local replies = {}
for i, sent in ipairs(request) do replies[i] = encode(send(sent)) end
return reply(array(replies))

-- Adds messages to runs' inboxes, once for each key, and starts the loops that do not exist.
--
-- Request: a list of `SendRequest`, see planner_client/ledger/loops.py.
-- Reply: for each {ref, cursor = that of the message's event}, {full} or {error}.

local MEMORY_SHARE = 0.8  -- the rest is for the runs that were accepted to finish in

local function refused(message) return {error = {message = message}} end

local function send(sent)
  local ref, refusal = runs.find(sent.runs)
  if refusal then return {error = refusal} end
  local loop, key = loops.load(ref), loops.key(ref)
  local cursor, text_digest = string.match(call('HGET', key, 'key ' .. sent.key) or '', '^(%S+) (%S+)')
  if cursor and text_digest ~= sent.text_digest then
    return refused('This key already belongs to a message with another text. Give each message a key of its own.')
  end
  if cursor then return {ref = ref, cursor = cursor} end
  if server.would_pass(MEMORY_SHARE, 2 * #sent.message) then return {full = true} end
  local run = runs.open(sent.runs)
  if loops.is_cancelled(ref) then return refused('The run ' .. run.id .. ' was cancelled, and takes no more messages. Use a new id.') end
  if not loop.head then loop.head, loop.agent, loop.listed, loop.phase = sent.head, 'agent', '1', 'stopped' end
  if not sent.by_driver then
    if not loop.listed then return refused('The run ' .. run.id .. " is a delegate's. Send the message to its parent.") end
    loop.chat = '1'
  end
  loop.agent, loop.sent = sent.agent or loop.agent, (loop.sent or 0) + 1
  runs.note_user(run, sent.user)
  run_events.add(loop, sent.event)
  call('HSET', key, 'message ' .. whole(loop.sent), sent.message, 'key ' .. sent.key, loop.last_event .. ' ' .. sent.text_digest)
  server.note_stored(2 * #sent.message)
  loops.touch(loop)
  step_actions.wake(loop)
  loops.store(loop)
  return {ref = ref, cursor = loop.last_event}
end

if server.lacks_replicas() then return redis.error_reply(server.NO_REPLICAS) end
server.replicate(true)
local replies = {}
for i, sent in ipairs(request) do replies[i] = encode(send(sent)) end
return reply(array(replies))

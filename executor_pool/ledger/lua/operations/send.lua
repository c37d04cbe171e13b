-- Adds messages to runs' inboxes, once for each key, and starts the loops that do not exist.
--
-- Request: a list of `SendRequest`, see planner_client/ledger/loops.py.
-- Reply: for each {ref, cursor = that of the message's event}, {full}, {error}, or {salt} to ask for its words.

local MEMORY_SHARE = 0.8  -- the rest is for the runs that were accepted to finish in

local function refused(message) return {error = {message = message}} end

local function send(sent)
  local ref, refusal = runs.find_record(sent.runs)
  if refusal then return {error = refusal} end
  local cursor, is_same = inbox.earlier(ref, sent)
  if cursor and not is_same then
    return refused('This key already belongs to a message with another text. Give each message a key of its own.')
  end
  if cursor then return {ref = ref, cursor = cursor} end
  local question = past.question_about(sent.heard)
  if question then return question end
  if server.would_pass(MEMORY_SHARE, 2 * #sent.message) then return {full = true} end
  local run, loop, has_mail = runs.open_record(sent.runs), loops.load(ref), archive.has_mail(ref)
  if loops.is_cancelled(ref) then return refused('The run ' .. run.id .. ' was cancelled, and takes no more messages. Use a new id.') end
  local is_delegate = run.away and run.epoch or not run.away and loop.head and not loop.listed
  if is_delegate and not sent.by_driver then
    return refused('The run ' .. run.id .. " is a delegate's. Send the message to its parent.")
  end
  local absence = run.away and not (has_mail or sent.may_wait) and runs.ask_back(run)
  if absence and absence.code == 'away' then return {error = absence} end
  runs.note_user(run, sent.user)
  server.note_stored(2 * #sent.message)
  if run.away or has_mail then return {ref = ref, cursor = inbox.hold(run, sent)} end
  cursor = inbox.add(loop, sent)
  loops.store(loop)
  return {ref = ref, cursor = cursor}
end

if server.lacks_replicas() then return redis.error_reply(server.NO_REPLICAS) end
if server.is_cut_off() then return redis.error_reply(server.CUT_OFF) end
server.replicate(true)
local replies = {}
for i, sent in ipairs(request) do replies[i] = encode(send(sent)) end
return reply(array(replies))

-- The ledger's dealings with its audit. `ledger/audit_link.py` has a function for each command.
--
-- Request: {command}, and what that command reads. `id` is the audit that the caller has, and `token` names a comparison.
-- Reply: null if the command is not for that audit or that comparison to give now.

local commands = {}
local link = decode(meta.audit)
local is_compared = meta.recorded and not audit.is_halted() and meta.vouched ~= '1'
local is_comparer = request.token and audit.holder() == request.token
local is_recorder = is_compared and request.id == (link or NONE).id

function commands.state()
  return {audit = link, is_halted = audit.is_halted() and true or false, is_compared = is_compared or false, head = meta.journal_mark or '0',
    is_torn = meta.torn and true or false, is_expected = meta.recorded and true or false,
    saved = meta.saved or nil, backlog = journal.backlog(), is_new = not (meta.catalog or meta.recorded or meta.saved)}
end

-- A worker has found an audit, which may be that of the ledger that was here before.
function commands.expect()
  if commands.state().is_new then audit.halt() end
  return true
end

-- Without an `id`, it begins the mending of a torn ledger that has no audit.
function commands.begin()
  if (audit.holder() and not is_comparer) or (is_recorder and not request.again) then return nil end
  if not request.id and (meta.recorded or not meta.torn) then return nil end
  audit.hold(request.token)
  local state = commands.state()
  if request.id then audit.halt() end
  return state
end

function commands.renew()
  if is_comparer then audit.hold(request.token) end
  return is_comparer or false
end

function commands.abandon()
  if is_comparer then audit.let_go() end
end

function commands.finish()
  if not is_comparer then return nil end
  audit.let_go()
  journal.begin_recording(request.offset + 0)
  set_meta('audit', encode({id = request.id, where = request.where}))
  mirror.note_saved(request.saved)
  if request.is_new then mirror.note_all() end
  audit.resume()
  new_version()
  server.replicate()
  return true
end

-- A recorder asks before it writes anything. It then waits for the replicas, so a failover takes back nothing on record.
function commands.unsaved()
  if not is_recorder then return nil end
  server.replicate()
  local items, has_more = mirror.unsaved()
  return '{"items":' .. array(items) .. member('has_more', tostring(has_more)) .. '}'
end

function commands.acknowledge()
  if not is_recorder then return nil end
  if request.saved then mirror.note_saved(request.saved) end
  if request.offset then journal.note_recorded(request.offset + 0) end
  return {has_more = keys.release_payloads()}
end

function commands.detach()
  if request.if_unknown and (link or not audit.is_halted() or audit.holder()) then return false end
  if not meta.recorded then return false end
  audit.detach()
  mirror.forget()
  set_due('unrecorded', 'all', now)
  if link then journal.command('detach', {name = link.where}) end
  server.replicate()
  return true
end

local answer = commands[request.command]()
return reply(answer == nil and 'null' or type(answer) == 'boolean' and tostring(answer) or answer)

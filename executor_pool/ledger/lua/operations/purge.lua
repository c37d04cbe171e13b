-- Frees ended actions now. One that a key or a run leads to keeps its record, and so still guards
-- against a repeat.
--
-- Request: {ids, dry_run, by, reason}. Reply: for each id "purged", "open", "unknown", "unrecorded", or
--   "missing" if there is nothing to free. Events: command.

-- Whether the action belongs to a turn whose outcomes the model has yet to be told.
local function is_part_of_open_turn(action)
  local run = action.run and runs.get(action.run)
  local since = run and not run.closed_at and (run.paused_at or loops.turn_began_at(loops.load(run.ref)))
  return since and action.submitted_at >= since
end

local function purge(action)
  if not action then return 'missing' end
  if removal.obstacle(action) then return removal.obstacle(action) end
  if programs.needs(action) or is_part_of_open_turn(action) then return 'open' end
  if action.spilled and journal.awaits_recorder(action.id) then return 'unrecorded' end
  local may_be_sent_again = action.effect ~= 'read' and now < action.submitted_at + LONGEST_IN_TRANSIT
  local stays = may_be_sent_again or action.caller_key or action.tool_key or action.joined or action.pins or action.lease
  if stays and action.purged then return 'missing' end
  if request.dry_run then return 'purged' end
  archive.keep_files_of(action, action.run)
  if stays then
    removal.drop_payloads(action)
    actions.save(action)
  else
    files.release('action', action.id)
    lifecycle.unlist(action.status, action)
    actions.delete(action)
  end
  return 'purged'
end

if not request.dry_run then server.replicate() end
local replies, count = {}, 0
for i, id in ipairs(request.ids) do
  replies[i] = '"' .. purge(actions.load_whole(id)) .. '"'
  if replies[i] == '"purged"' then count = count + 1 end
end
if count > 0 and not request.dry_run then journal.command('purge', {actions = count}) end
return reply(array(replies))

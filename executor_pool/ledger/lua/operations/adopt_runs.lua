-- Takes from the archive what Redis has lost of runs, by being emptied or restored from an old copy.
-- A run that Redis knows as well as the archive does is left as it is.
--
-- Request: {copies = `ArchiveEntry`s, see executor_pool/ledger/archive.py; known_until = for `meta.archives`}.
-- Reply: {}.

-- Whatever ends a conversation on purpose changes `active_at`, and takes its events along.
local function has_lost_conversation(run, copy)
  return meta.torn and not run.away and (copy.last_event or '0') ~= '0' and not loops.load(run.ref).head
    and (run.active_at == copy.active_at or call('EXISTS', run_events.key(run.ref)) == 1)
end

local function adopt(copy)
  local run, record = runs.get(copy.ref), copy.record
  local is_older = run and run.active_at < copy.active_at
  if not record then
    if is_older and archive.has_contents(run) then archive.erase_contents(run) end
    return
  end
  local has_begun_anew = run and run.opened_at > copy.active_at
  local is_current = run and not (is_older or has_begun_anew)
  if is_current and not has_lost_conversation(run, copy) then return end

  local loop = loops.load(copy.ref)
  if is_current then runs.save(run) else run = runs.recover(record, has_begun_anew) end
  if is_older then archive.clear(run.ref) end
  if not copy.last_event or (loop.steps or 0) > 0 then return end  -- a new conversation that has been answered goes on
  if loop.head then inbox.hold_unread(run, loop) end
  run.away = '0 ' .. copy.last_event
  for _, blob in ipairs(copy.blobs) do files.restore(run, blob) end
  if has_begun_anew or archive.has_mail(run.ref) then runs.ask_back(run) end
end

for _, copy in ipairs(request.copies) do
  adopt(copy)
  if archive.has_mail(copy.ref) then set_due('mail', copy.ref, now) end
end
if request.known_until then
  if not meta.archives then forget_cached() end  -- runs.lua reads it as a setting
  set_meta('archives', request.known_until)
end
return reply('{}')

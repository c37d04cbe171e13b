-- Hears that the archive has these runs, and lets go of the contents of those that may leave and have not changed since.
--
-- Request: a list of `Copied`, see executor_pool/ledger/archive.py. Reply: {}.

local MOST_FILES = 256  -- the bytes of any further ones stay in Redis too

local function move(run, copied)
  local loop = loops.load(run.ref)
  run.away, run.paused_at = whole(run.active_at) .. ' ' .. (loop.last_event or '0'), loops.turn_began_at(loop)
  archive.clear(run.ref)
  archive.drop_leads(run.ref)
  for i = 1, math.min(#copied.blobs, MOST_FILES) do files.let_go_of('run ' .. run.ref, copied.blobs[i]) end
  runs.save(run)
end

for _, copied in ipairs(request) do
  local run = runs.get(copied.ref)
  if copied.said_secret then call('HSET', removal.SAID_SECRETS, 'run ' .. copied.ref, whole(copied.active_at)) end
  if run and archive.stamp(copied.ref) == copied.stamp and not archive.is_busy(run) then
    call('ZREM', archive.TO_COPY, copied.ref)
    if copied.is_whole and (run.rests or run.leaves) then move(run, copied) end
  end
end
return reply('{}')

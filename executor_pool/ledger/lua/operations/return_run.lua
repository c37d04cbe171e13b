-- Takes a part of a run that comes back from the archive. Nobody sees any of it until the last part has come.
-- What Redis holds already is newer, and stays. So any part may be sent again, by any recorder.
--
-- Request: a `Part`, see executor_pool/ledger/archive.py. Reply: whether the run was still away as the request says.

local run = runs.get(request.ref)
if not run or run.away ~= request.away then
  if call('HGET', archive.WANTED, request.ref) == request.away then call('HDEL', archive.WANTED, request.ref) end
  return 'false'
end

for _, piece in ipairs(request.pieces or NONE) do
  local key, items = prefix .. piece.kind .. run.ref, piece.items
  if piece.type == 'hash' then
    for i = 1, #items, 2 do call('HSETNX', key, items[i], items[i + 1]) end
  elseif piece.type == 'zset' then
    for i = 1, #items, 2 do call('ZADD', key, 'NX', items[i + 1], items[i]) end
  else
    call('SADD', key, unpack(items))
  end
end
for _, blob in ipairs(request.blobs or NONE) do files.restore(run, blob) end

if request.is_gone then
  files.release('run', run.ref)
  archive.clear(run.ref)
end
if request.is_last then
  local loop = loops.load(run.ref)
  archive.mark_present(run)
  if loop.head then
    loops.list(loop)
    if loops.is_cancelled(run.ref) then step_actions.wake(loop) end
    loops.store(loop)
  end
  timers.mail(run.ref)
end
return reply('true')

-- Hands a recorder runs to copy to the archive. One that it does not report as copied comes up again.
--
-- Request: {}. Reply: a `Due`, see executor_pool/ledger/archive.py.

local AT_ONCE, AGAIN_AFTER = 64, 30 * SECOND
local found = {}

for _, ref in ipairs(call('ZRANGEBYSCORE', archive.TO_COPY, '-inf', whole(now), 'LIMIT', 0, AT_ONCE)) do
  local run = runs.get(ref)
  if not run or run.erased_at == run.active_at or archive.is_busy(run) then
    call('ZREM', archive.TO_COPY, ref)  -- the timer of a busy one asks again
  elseif run.active_at < now then  -- or a further change in this millisecond would not show
    call('ZADD', archive.TO_COPY, whole(now + AGAIN_AFTER), ref)
    found[#found + 1] = encode({record = run, stamp = archive.stamp(ref)})
  end
end
return reply('{"runs":' .. array(found) .. member('now', whole(now)) .. member('contents', encode(runs.CONTENTS))
  .. member('leads', encode(runs.LEADS)) .. '}')

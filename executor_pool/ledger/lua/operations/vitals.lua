-- What a monitor needs beside the snapshot. Its cost hardly grows with the backlog.
--
-- Reply: {failed, unknown, open, max_open, approval_seconds}.

-- Upkeep trims this index, and with no worker up there is no upkeep.
local failed = call('ZCOUNT', prefix .. 'index:failed', now - config.keep_failed, '+inf')

-- A call that waits for its own user is no operator's to hurry. Both indexes have those in the same order, so the
-- oldest of the others is where the two first differ.
local function at(index, rank) return unpack(call('ZRANGE', prefix .. 'index:' .. index, rank, rank, 'WITHSCORES')) end
local low, high = 0, call('ZCARD', prefix .. 'index:awaiting_user')
while low < high do
  local middle = math.floor((low + high) / 2)
  if at('awaiting_approval', middle) == at('awaiting_user', middle) then low = middle + 1 else high = middle end
end

local _, asked_at = at('awaiting_approval', low)
return reply({failed = failed, unknown = call('ZCARD', prefix .. 'index:unknown'), open = tonumber(meta.open) or 0,
  max_open = config.max_open, approval_seconds = (now - (asked_at or now)) / SECOND})

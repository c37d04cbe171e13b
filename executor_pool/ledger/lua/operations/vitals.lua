-- What a monitor needs beside the snapshot. Its cost does not grow with the backlog.
--
-- Reply: {failed, unknown, open, max_open, approval_seconds}.

-- Upkeep trims this index, and with no worker up there is no upkeep.
local failed = call('ZCOUNT', prefix .. 'index:failed', now - config.keep_failed, '+inf')

local _, asked_at = first('index:awaiting_approval')
return reply({failed = failed, unknown = call('ZCARD', prefix .. 'index:unknown'), open = tonumber(meta.open) or 0,
  max_open = config.max_open, approval_seconds = (now - (asked_at or now)) / SECOND})

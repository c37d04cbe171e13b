-- What a monitor needs beside the snapshot. Its cost does not grow with the backlog.
--
-- Reply: {failed, unknown, open, max_open, approval_seconds}.

-- Upkeep trims these indexes, and with no worker up there is no upkeep.
local function kept(status) return call('ZCOUNT', prefix .. 'index:' .. status, now - config['keep_' .. status], '+inf') end

local _, asked_at = first('index:awaiting_approval')
return reply({failed = kept('failed'), unknown = kept('unknown'), open = tonumber(meta.open) or 0,
  max_open = config.max_open, approval_seconds = (now - (asked_at or now)) / SECOND})

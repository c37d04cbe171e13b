--@include audit
-- A walk over keys, or over a hash, in steps.

-- What is found at a place, and the next place. The first place is '0', and so is the one after the last.
-- `command` is SCAN with a pattern of keys as its `subject`, or HSCAN with a key.
-- Each Redis process has an order of its own, so the walk begins again after a restart, a failover or a slot's move.
local function scan(place, command, subject, count)
  local process, cursor = string.match(place, '^(%w+)/(%d+)$')
  cursor = process == audit.process() and cursor or '0'
  local page = command == 'SCAN' and call(command, cursor, 'MATCH', subject, 'COUNT', count)
    or call(command, subject, cursor, 'COUNT', count)
  return page[2], tostring(page[1]) == '0' and '0' or audit.process() .. '/' .. page[1]
end

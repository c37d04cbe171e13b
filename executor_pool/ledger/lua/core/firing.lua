--@include base
-- Acts on the timers that have fallen due, a bounded number at a time.

local function fire_timers()
  local MOST_WORK, work = 100, 0
  for _, timer in ipairs(call('ZRANGEBYSCORE', prefix .. 'due', '-inf', now, 'LIMIT', 0, MOST_WORK)) do
    call('ZREM', prefix .. 'due', timer)
    local kind, name = string.match(timer, '^(%a+) (.*)')
    work = work + 1 + (timers[kind or ''] and timers[kind](name) or 0)
    if work >= MOST_WORK then return end
  end
end

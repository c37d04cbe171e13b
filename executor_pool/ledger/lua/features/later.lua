--@include holds
--@include hooks
-- The wait for `start_at`, which is a date that the caller gave, or the end of a delay.

local later = {}
do
  local BEFORE_UPKEEP = 600  -- ms; a worker must hear of a timer that falls due before its next upkeep

  function later.is_early(action) return action.start_at and action.start_at > (action.dated and calendar.now() or now) end

  holds.define('later', {
    due = holds.release,
    keeps = function(action)
      if not later.is_early(action) then return false end
      local till = action.dated and calendar.due(action.start_at) or action.start_at
      holds.place(action, 'later', till)
      if till < now + BEFORE_UPKEEP then wake.newcomer(action.tool) end
      return true
    end,
  })

  local function start(item, at, wait)
    item.action.start_at, item.action.expires_at = at, item.expires_in and now + math.max(0, wait) + item.expires_in
  end

  hooks.add('delay', {prepares = function(item) start(item, now + item.delay, item.delay) end})
  hooks.add('start_at', {prepares = function(item)
    item.action.dated = true
    start(item, item.start_at, item.start_at - calendar.now())
  end})
end

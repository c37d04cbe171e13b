--@include holds
-- The wait for `start_at`.

do
  local BEFORE_UPKEEP = 600  -- ms; a worker must hear of a timer that falls due before its next upkeep

  holds.define('later', {
    due = holds.release,
    keeps = function(action)
      if not action.start_at or action.start_at <= now then return false end
      holds.place(action, 'later', action.start_at)
      if action.start_at < now + BEFORE_UPKEEP then wake.newcomer(action.tool) end
      return true
    end,
  })
end

--@include holds
-- The wait of one of the pool's own actions for another action. It is rare and mostly short, so it looks again now
-- and then, and the other action need not know of it.

local behind = {}
do
  local SHORTEST_PAUSE, LONGEST_PAUSE = 100, 30 * SECOND

  -- Holds a queued action while the other one has neither ended nor been deferred. Says whether it did.
  function behind.wait(action, other_id)
    local other = actions.load(other_id)
    if not other or other.ended_at or other.deferred then return false end
    holds.place(action, 'behind', now + math.min(LONGEST_PAUSE, math.max(SHORTEST_PAUSE, math.floor((now - action.submitted_at) / 4))))
    action.behind = other_id
    return true
  end

  holds.define('behind', {due = function(action)
    if not behind.wait(action, action.behind) then holds.send_on(action) end
    actions.save(action)
  end})
end

--@include lanes
-- Holds. An action that waits for anything but a limit or a slot has one hold, {reason, till}, and is
-- in no lane. Each reason is a file in features/, which says what happens when `till` comes.

local holds = {}
do
  -- `kind.due(action)` is called with the hold lifted. A hold that is a `deadline` ends the action on
  -- time even while no worker is up. `kind.lifted(action, hold)` is called however the hold ends.
  local kinds, keepers = {}, {}

  function holds.define(reason, kind)
    kinds[reason], keepers[#keepers + 1] = kind, kind.keeps
    timers[reason] = function(id)
      local action = actions.load(id)
      if action and action.hold and action.hold.reason == reason then holds.fall_due(action) end
    end
  end

  -- Without `till`, it lasts until it is lifted. The record must be saved afterwards, as after the next two.
  function holds.place(action, reason, till)
    holds.lift(action)
    action.hold = {reason = reason, till = till}
    journal.count(lanes.tool_of(action), 'hold_' .. reason, 1)
    if till then set_due(reason, action.id, till) end
  end

  function holds.lift(action)
    local hold = action.hold
    if not hold then return end
    action.hold = nil
    journal.count(lanes.tool_of(action), 'hold_' .. hold.reason, -1)
    if hold.till then clear_due(hold.reason, action.id) end
    if kinds[hold.reason].lifted then kinds[hold.reason].lifted(action, hold) end
  end

  -- Sends a queued action to its lane, unless some `kind.keeps(action)` puts it on hold.
  function holds.send_on(action, is_new)
    for i = 1, #keepers do
      if keepers[i](action) then return end
    end
    if is_new then lanes.push_new(action) else lanes.push(action) end
  end

  function holds.fall_due(action)
    local kind = kinds[action.hold.reason]
    holds.lift(action)
    kind.due(action)
  end

  function holds.is_past_deadline(action) return action.hold and kinds[action.hold.reason].deadline and action.hold.till <= now end

  -- For holds that only delay.
  function holds.release(action)
    holds.send_on(action)
    actions.save(action)
  end
end

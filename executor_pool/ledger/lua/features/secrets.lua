--@include undo
-- A call that has succeeded never runs again, so its masked input replaces the real one. That waits for its undo, if
-- it may have one. Planners tell a repeat by the seals in the masked input: see secrets.py.

do
  local function drop_secrets(action)
    local shown = actions.payload(action, 'shown_input')
    if shown then actions.set_payload(action, 'input', shown) end
    return shown
  end

  follow_ups.on('ended', function(action)
    if action.status ~= 'succeeded' then return end
    if action.spilled and not (action.run and (catalog.rules(lanes.tool_of(action)) or NONE).undo) then drop_secrets(action) end
    local write = action.undoes and actions.load(action.undoes)
    if write and drop_secrets(write) then actions.save(write) end
  end)
end

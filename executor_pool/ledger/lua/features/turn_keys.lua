--@include hooks
--@include lifecycle
-- The keys of a turn that the caller numbers. A loop may number the turns of its next message from 0 again, so where
-- the model's response has an id, that is part of each call's key. The same turn may also be executed as a bare
-- message, before or afterwards, and must then repeat nothing. So `item.turn_keys` has two more digests:
--
--   bare     the call's key without a response
--   latest   a key that leads to the call of the latest response that had this number

do
  local function arrives(item)
    local action, bare, latest = item.action, item.turn_keys.bare, item.turn_keys.latest
    if action.caller_key == bare then
      action.caller_key = keys.holder(latest) and latest or bare
    elseif not keys.holder(action.caller_key) then
      item.further_keys = {latest}
      if keys.holder(bare) and not keys.holder(latest) then item.further_keys[2], action.caller_key = action.caller_key, bare end
    end
  end

  local function add_further_keys(action, item)
    for _, digest in ipairs(item.further_keys or NONE) do keys.add_callers(digest, action) end
  end

  hooks.add('turn_keys', {arrives = arrives, recorded = function(item)
    if not (item.further_keys and item.action.caller_key) then return end
    add_further_keys(item.action, item)
    actions.save(item.action)
  end})
  follow_ups.on('joined', add_further_keys)
end

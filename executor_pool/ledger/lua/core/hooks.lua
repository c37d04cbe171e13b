--@include base
-- How a feature has its say while a call is admitted. `item` is the call's `CallRequest` (see wire.py).
--
-- `hooks.add(field, steps)` applies to calls whose request or action has that field, so other calls pay nothing.
-- Features are asked in the order in which they were added, until one answers. The steps, in their order:
--
--   arrives         (item)                 a reply, to stop with nothing recorded. It may edit the item, or set
--                                          `item.objection`: an error that rejects the call unless its own key finds it.
--   frees_key       (item, holder)         true if the action that has the caller's key is no obstacle
--   objects         (item)                 an error that rejects the call
--   meets           (item, holder)         about the action that has the tool's key: an error, or true if the key is free
--   borrows_key     (item, holder, same)   true if the call may take the tool's key from this ended action
--   would_join      (item, holder)         a reply, to stop with nothing recorded before it joins by the tool's key
--   finds           (item)                 an action to join, though no key leads to it; or nil and a question to the planner
--   permits         (item)                 an error that rejects a call that has joined nothing
--   prepares        (item)                 the call is about to be stored, and has not been rejected
--   admits          (item)                 it is being stored, and may be given a hold
--   recorded        (item)                 it is stored, perhaps as rejected

local hooks = {}
do
  local fields, features = {}, {}

  function hooks.add(field, steps) fields[#fields + 1], features[#features + 1] = field, steps end

  -- Notes in the item which features apply to it. Call it again after giving the call a further field.
  function hooks.choose(item)
    local action, chosen = item.action, nil
    for i = 1, #fields do
      local field = fields[i]
      if item[field] or action[field] then
        chosen = chosen or {}
        chosen[#chosen + 1] = features[i]
      end
    end
    item.features = chosen or NONE
  end

  function hooks.ask(step, item, holder, same)
    local chosen = item.features
    for i = 1, #chosen do
      local hook = chosen[i][step]
      if hook then
        local answer, question = hook(item, holder, same)
        if answer or question then return answer, question end
      end
    end
  end
end

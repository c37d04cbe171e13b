--@include runs
--@include actions
-- Lets an erasure find what a call leaves behind when it joins another's action.
--
-- Subjects that only the joining call has are in its event, and in the action's payloads as a field "joiner <lead>".
-- A lead is the JSON of a call's planner, tenant, user and subjects.

follow_ups.on('joined', function(holder, item)
  local action, known, own = item.action, {}, {}
  local chain = runs.chain(action.run)
  for _, owner in ipairs(action.subjects and {holder, unpack(chain)} or NONE) do
    for _, subject in ipairs(owner.subjects or NONE) do known[subject] = true end
  end
  for _, subject in ipairs(action.subjects or NONE) do own[#own + 1] = not known[subject] and subject or nil end
  item.own_subjects = own[1] and own
  if own[1] and not holder.purged then actions.set_payload(holder, 'joiner ' .. runs.lead_to(action, own), '1') end
  runs.note_call(action.run, action)
end)

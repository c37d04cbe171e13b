--@include undo
-- Where remembered keys meet other features: a key that has lapsed, and a write that was undone.

local lasting_keys = {}
do
  -- Once a key has lapsed, the same call is a new one. Under the old provider key, the provider would only repeat its answer.
  hooks.add('tool_key', {prepares = function(item)
    local action = item.action
    if action.replay_of or action.key_from or action.resumes or not catalog.rules(action.tool).key_for then return end
    action.idempotency_key = string.sub(redis.sha1hex((action.idempotency_key or '') .. action.id), 1, 32)
  end})

  -- Has the keys of a write that was undone go with the write, at the latest. `write` need not be in Redis.
  function lasting_keys.void(write)
    write.voided = true
    remembered.forget(write.tool_key, write.id)
    remembered.forget(write.via_key, write.id)
    if write.parent then remembered.forget(write.caller_key, write.id) end
    if actions.load(write.id) ~= write then return end
    actions.save(write)
    keys.retain(write)
  end

  -- An outer call's undo reverses the inner writes that had succeeded by then.
  follow_ups.on('ended', function(undoer)
    local write = undoer.undoes and undoer.status == 'succeeded' and actions.load(undoer.undoes)
    if not write then return end
    for _, below in ipairs((inner_writes.below(write))) do
      local is_covered = below.status == 'succeeded' and (below.amended_at or below.ended_at) <= undoer.submitted_at
      if is_covered and not below.remembered then lasting_keys.void(below) end
    end
    lasting_keys.void(write)
  end)
end

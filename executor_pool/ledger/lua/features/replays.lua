--@include admission
--@include inner_writes
-- Replays. `replayed:<id>` names an action's replay, for longer than most actions are kept.

local replays = {}
do
  local MOST_UNJUDGED = 32

  -- Returns the action to replay; or nil and its earlier replay; or nil, nil and why it cannot be replayed.
  function replays.original(item)
    local id = item.action.replay_of
    local original = actions.load_whole(id) or item.replay.original
    local earlier = original.replayed_by or call('GET', prefix .. 'replayed:' .. id)
    if earlier then return nil, actions.load(earlier), 'The action was already replayed as ' .. earlier .. '.' end
    if not original.ended_at or original.status == 'succeeded' then
      return nil, nil, 'Its status is ' .. original.status .. ', so there is nothing to replay.'
    end
    local is_write = (catalog.rules(original.tool) or NONE).effect == 'write'
    if (original.status == 'unknown' or (original.doubt and is_write)) and not item.replay.allow_unknown then
      return nil, nil, 'Its outcome is unknown: it may have taken effect. Check with the provider, then resolve it, '
        .. 'or replay it with --allow-unknown.'
    end
    return original
  end

  -- The callers' keys of the original lead to its replay from now on, and their runs keep it.
  function replays.take_over(original, replay, signature)
    call('SET', prefix .. 'replayed:' .. original.id, replay.id, 'PX', config.keep_unknown)
    lifecycle.unlist(original.status, original)
    original.replayed_by = replay.id
    follow_ups.announce('replayed', original, replay)
    if actions.load_whole(original.id) then
      actions.save(original)
      keys.retain(original)
    end
    local holder = keys.holder(original.caller_key)
    if original.caller_key and (not holder or (holder.remembered and holder.id == original.id)) then keys.add_callers(original.caller_key, replay) end
    actions.save(replay)
    journal.add('replayed', original, actions.pack(original))
    journal.attach('data', encode(signature))
  end

  -- The original whose tool's key counts. A replay that ended before a worker had judged it has none, and stands for its own original.
  local function keyed_original(item)
    local original = item.original
    for _ = 1, MOST_UNJUDGED do
      local earlier = not original.tool_key and actions.load(original.replay_of)
      if not (earlier and earlier.replayed_by == original.id) then break end
      original = earlier
    end
    return original
  end

  -- Whether corrected arguments have given the replay another key than its original's.
  local function has_other_key(item)
    local action, original = item.action, keyed_original(item)
    local is_uncorrected = action.fingerprint == original.fingerprint and not original.changed  -- no approver changes a fingerprint
    if is_uncorrected or action.tool_key == original.tool_key or not original.tool_key then return false end
    for _, digest in ipairs(item.other_keys or NONE) do
      if digest == original.tool_key then return false end
    end
    return true
  end

  hooks.add('replay_of', {
    arrives = function(item)
      local original, earlier, why = replays.original(item)
      item.original = original
      if original then return nil end
      return earlier and views.for_planner(earlier, ',"duplicate":true') or admission.refused('not_replayable', why)
    end,
    frees_key = function(item, holder) return holder.id == item.original.id end,
    borrows_key = function(item, holder)
      local original = keyed_original(item)
      return holder.status ~= 'succeeded' and (holder.id == original.id or holder == keys.lender(original))
    end,
    prepares = function(item) inner_writes.inherit(item.action, item.original) end,
    would_join = function(item, holder)
      return has_other_key(item) and admission.refused('not_replayable', 'Nothing ran: these arguments are those of the call '
        .. holder.id .. ' (' .. holder.status .. '). The failure stays open.')
    end,
    recorded = function(item)
      if item.action.status ~= 'rejected' then replays.take_over(item.original, item.action, item.action.replay) end
    end,
  })

  follow_ups.on('joined', function(holder, item)
    if item.original and item.joined_by ~= 'caller_key' then replays.take_over(item.original, holder, item.action.replay) end
  end)
end

--@include inner
-- What an outer call has changed through its inner calls.
--
-- Its record lists the inner calls that are not reads, in `writes`. If it ends badly while one of those may have
-- taken effect, it is `partial`: planners hear that it is in doubt, and it keeps its tool's key. Whichever
-- call then takes up its work inherits its `lineage`, from which inner calls get their keys, and so joins them.

local inner_writes = {}
do
  local MOST_WRITES, MOST_OUTERS, MOST_VISITS = 64, 8, 128
  local WARNING = ' Calls that it had made may have taken effect.'

  local function position(list, value)
    for i, each in ipairs(list or NONE) do
      if each == value then return i end
    end
  end

  local function caller_ids(action) return action.parent and {action.parent, unpack(action.outers or NONE)} or action.outers or NONE end

  -- The actions that `ids_of` leads to from this one, at any distance, nearest first; and whether there may be more.
  local function reach(action, ids_of)
    local found, seen, at = {}, {[action.id] = true}, 0
    while action do
      for _, id in ipairs(ids_of(action)) do
        if #found == MOST_VISITS then return found, true end
        found[#found + 1], seen[id] = not seen[id] and actions.load(id) or nil, true
      end
      at = at + 1
      action = found[at]
    end
    return found, false
  end

  -- The outer calls that have made or joined the action, and their own outer calls.
  function inner_writes.above(action) return (reach(action, caller_ids)) end

  function inner_writes.is_undone(action) return (actions.load(action.undone_by) or NONE).status == 'succeeded' end

  local function write_ids(action)
    local ids = {unpack(action.writes or NONE)}
    ids[#ids + 1] = action.status ~= 'succeeded' and action.replayed_by or nil
    return ids
  end

  -- The action's inner writes at any depth, with their replays. Those of a write that was undone are left out.
  function inner_writes.below(action)
    return reach(action, function(each)
      return each == action and (action.writes or NONE) or inner_writes.is_undone(each) and NONE or write_ids(each)
    end)
  end

  -- Whether the action's own tool has changed something, or may yet. One whose inner writes are being undone counts through those.
  local function has_own_effect(action)
    if action.status == 'succeeded' then return not (action.program or action.reversed or inner_writes.is_undone(action)) end
    return not action.ended_at or action.status == 'unknown' or action.doubt or false
  end

  -- Whether any of the action's inner writes has taken effect or may have, and has not been undone.
  function inner_writes.any_stands(action)
    local writes, has_more = inner_writes.below(action)
    for _, write in ipairs(writes) do
      if has_own_effect(write) or (write.more_writes and not inner_writes.is_undone(write)) then return true end
    end
    return has_more or action.more_writes or false
  end

  local function stands(id) return inner_writes.any_stands({id = '', writes = {id}}) end

  local function list_write(outer, id)
    if outer.more_writes or position(outer.writes, id) then return end
    local writes = outer.writes or {}
    for i = #writes == MOST_WRITES and MOST_WRITES or 0, 1, -1 do  -- makes room
      if not stands(writes[i]) then table.remove(writes, i) end
    end
    if #writes < MOST_WRITES then writes[#writes + 1] = id else outer.more_writes = true end
    outer.writes = writes
  end

  local function add_outer(write, id)
    if write.parent == id or position(write.outers, id) then return end
    write.outers = write.outers or {}
    if #write.outers == MOST_OUTERS then table.remove(write.outers, 1) end
    table.insert(write.outers, id)
  end

  local function is_partial(action)
    return action.ended_at and action.status ~= 'succeeded' and action.first_started_at and inner_writes.any_stands(action) or nil
  end

  local function set_partial(action, partial)
    action.partial = partial
    local error = action.error
    if not error or action.erasure then return end
    local message = string.sub(error.message, -#WARNING) == WARNING and string.sub(error.message, 1, -#WARNING - 1) or error.message
    action.error = {code = error.code, message = partial and action.status ~= 'unknown' and message .. WARNING or message}
  end

  -- Adds to the error of an action that has just ended. The warning about its writes stays last.
  function inner_writes.add_to_error(action, text)
    if not action.error or action.erasure then return end
    local partial = action.partial
    set_partial(action, nil)
    action.error = {code = action.error.code, message = action.error.message .. text}
    set_partial(action, partial)
  end

  -- Brings an outer call that has ended in line with what has become of its inner writes since.
  local function reassess(outer)
    if not outer.ended_at or outer.status == 'unknown' or is_partial(outer) == outer.partial then return end
    set_partial(outer, is_partial(outer))
    if outer.partial and outer.tool_key and not outer.cached and not keys.holder(outer.tool_key) then keys.hold(outer.tool_key, outer) end
    follow_ups.announce('reassessed', outer)
    local record = actions.save(outer)
    keys.retain(outer)
    journal.add('amended', outer, record)
  end

  function inner_writes.reassess_above(write)
    for _, outer in ipairs(inner_writes.above(write)) do reassess(outer) end
  end

  local function is_write(action) return (action.effect or (catalog.rules(action.tool) or NONE).effect) ~= 'read' end

  -- Notes that the outer call has made or joined this action, unless that is a read. Both must be saved afterwards.
  function inner_writes.link(write, outer)
    if not is_write(write) then return end
    list_write(outer, write.id)
    if not position(inner_writes.above(outer), write) then add_outer(write, outer.id) end  -- so `above` has no circles
  end

  local function note_write(write, outer_id)
    local outer = actions.load(outer_id)
    if not outer then return end
    inner_writes.link(write, outer)
    actions.save(outer)
    reassess(outer)
    inner_writes.reassess_above(outer)
  end

  -- Has a call that has not started take up the work of `earlier`, so that it joins the inner calls which that has made.
  function inner_writes.inherit(action, earlier)
    if not (earlier.has_inner or earlier.lineage) then return end
    for _, id in ipairs(earlier.writes or NONE) do
      if stands(id) then list_write(action, id) end
    end
    action.more_writes = action.more_writes or earlier.more_writes
    if action.writes or action.more_writes or (action.idempotency_key or action.id) == (earlier.idempotency_key or earlier.id) then
      action.lineage = inner.lineage_of(earlier)
      action.clock = earlier.program and (earlier.clock or earlier.first_started_at)  -- or its writes' arguments might differ
    end
  end

  follow_ups.on('accepted', function(action)
    if (action.key_from or action.resumes) and not action.first_started_at then
      inner_writes.inherit(action, actions.load(action.resumes or action.key_from) or NONE)
    end
    if action.lineage and not action.first_started_at then
      for _, id in ipairs(action.writes or NONE) do
        local write = actions.load(id)
        if write then inner.keep(write, action.id, action); actions.save(write) end
      end
      local earlier = action.more_writes and actions.load(action.resumes or action.key_from or action.replay_of)
      if earlier then inner.keep(earlier, action.id, action); actions.save(earlier) end  -- it keeps those that are not listed
    end
    if action.parent and is_write(action) then
      actions.save(action)  -- for its outer calls to find
      note_write(action, action.parent)
    end
  end)

  follow_ups.on('joined', function(holder, item)
    holder.recalled = nil
    if item.action.parent and is_write(holder) then note_write(holder, item.action.parent) end
  end)

  follow_ups.on('replayed', function(action, replay)
    if not is_write(replay) then return end
    local is_above = function(id) return id == replay.id or position(inner_writes.above(actions.load(id) or {id = id}), replay) end
    for _, id in ipairs(caller_ids(action)) do
      if not is_above(id) then add_outer(replay, id) end
    end
    inner_writes.reassess_above(action)
  end)

  follow_ups.on('ended', function(action)
    if action.writes or action.more_writes then set_partial(action, is_partial(action)) end
    if (action.parent or action.outers) and is_write(action) then inner_writes.reassess_above(action) end
  end)

  -- The tool ran before it asked, so the call can no longer end as one that never ran.
  follow_ups.on('asks', function(action)
    if action.writes and inner_writes.any_stands(action) then action.interrupted = true end
  end)

  -- Only the same call may finish what a partial one has begun, or do again what was undone of one that succeeded.
  hooks.add('tool_key', {
    meets = function(_, holder)
      if not holder.partial then return nil end
      reassess(holder)
      return not holder.partial and not keys.holder(holder.tool_key)
    end,
    borrows_key = function(item, holder, same)
      if not (same and (holder.partial or holder.reversed)) or keys.bars_repeat(holder) then return false end
      item.action.resumes = holder.id
      return true
    end,
  })

  -- What a read saw may have gone into the arguments of the writes that came after it. Later reads can safely look again.
  local function may_read_again(outer, read)
    if outer.replay_of and (outer.lineage or NONE).key == outer.idempotency_key or outer.more_writes then return false end
    for _, id in ipairs(outer.writes or NONE) do
      local order = (actions.load(id) or NONE).order or 0
      if order > read.order and order < outer.order then return false end
    end
    return true
  end

  hooks.add('parent', {
    frees_key = function(item, holder)
      local action = item.action
      local outer = item.derived_key and holder.parent and holder.parent ~= action.parent and actions.load(action.parent)
      return outer and holder.status == 'succeeded' and not is_write(holder) and holder.order < outer.order
        and not keys.is_pinned_by(holder, inner.keeper(outer.id)) and may_read_again(outer, holder)
    end,
    -- An inner write that came back from the audit has its old key, which a Redis that has lost its salt cannot make again.
    finds = function(item)
      local action = item.action
      for _, id in ipairs(item.derived_key and (actions.load(action.parent) or NONE).writes or NONE) do
        local write = actions.load(id)
        if write and write.recalled and write.tool == action.tool and write.fingerprint == action.fingerprint then return write end
      end
    end,
  })
end

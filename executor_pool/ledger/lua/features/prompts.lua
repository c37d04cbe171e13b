--@include approval
--@include connections
-- What a call asks of its own user: to connect an account, or to confirm it. That is its prompt.
--
-- A user's app follows only the calls that it has made. So an outer call shows the prompts of the calls within it, one
-- at a time, and numbers their requests for approval among its own. `prompts:<outer call's id>` lists those calls.
-- A call of the same user that it has joined counts as within it.

local prompts = {}
do
  local MOST_OUTERS, MOST_JOINERS, MOST_PASSED_ON = 32, 8, 256

  local function is_asking(action)
    local reason = (action.hold or NONE).reason
    return reason == 'account' or (reason == 'approval' and approval.role_of(action) == approval.USER)
  end

  -- The call that asks the user for something: this one, or one within it.
  function prompts.asker(action)
    if action.ended_at then return nil end
    if is_asking(action) then return action end
    return action.status ~= 'awaiting_approval' and action.prompt and actions.load(action.prompt) or nil
  end

  -- The prompt as JSON, which wire.py declares; or nil.
  function prompts.view(action)
    local asker = action.user and prompts.asker(action)
    if not asker then return nil end
    if asker.hold.reason == 'account' then
      return encode({account = asker.hold.account, connect_url = (connections.link(asker, asker.hold.link) or NONE).url})
    end
    local question = asker.question or NONE
    local summary = not question.rule and question.summary or nil  -- a rule's does not say what the call would do
    local input = not summary and (actions.payload(asker, 'shown_input') or actions.payload(asker, 'input'))
    return '{"request":' .. whole(action.asked) .. member('tool', encode(lanes.tool_of(asker)))
      .. member('summary', summary and encode(summary)) .. member('input', input) .. '}'
  end

  -- The standing (see awaiting.lua) of a call that has a prompt.
  function prompts.standing(action)
    local asker = action.user and prompts.asker(action)
    if not asker then return nil end
    if asker.hold.reason == 'account' then return 'pending ' .. whole(asker.hold.since) .. (asker.hold.link or '') end
    return 'approval ' .. whole(action.asked)
  end

  local function show_first(outer)
    local id = first('prompts:' .. outer.id)
    if id == outer.prompt then return end
    outer.prompt = id
    -- A request of its own that is open keeps its number. The inner one gets the next when that has been decided.
    local is_request = id and actions.load(id).hold.reason == 'approval'
    if is_request and outer.status ~= 'awaiting_approval' then
      outer.asked, outer.asked_within = (outer.asked or 0) + 1, (outer.asked_within or 0) + 1
    end
    actions.save(outer)
  end

  local function tell(outer_id, command, ...)
    local outer = actions.load(outer_id)
    if not outer or outer.ended_at then return end
    call(command, prefix .. 'prompts:' .. outer_id, ...)
    show_first(outer)
  end

  -- The ids of the calls that have made or joined this one, at any distance.
  local function outer_ids(action)
    local ids, seen, at = {}, {[action.id] = true}, 0
    local function note(id)
      if id and not seen[id] and #ids < MOST_OUTERS then ids[#ids + 1], seen[id] = id, true end
    end
    repeat
      note(action.parent)
      for _, id in ipairs(action.joined_within or NONE) do note(id) end
      at = at + 1
      action = actions.load(ids[at]) or NONE
    until at > #ids
    return ids
  end

  local function add(action)
    if not ((action.parent or action.joined_within) and is_asking(action)) then return end
    set_meta('order', meta.order + 1)
    action.shown_by = action.shown_by or {}
    for _, id in ipairs(outer_ids(action)) do
      action.shown_by[id] = true
      tell(id, 'ZADD', 'NX', whole(meta.order), action.id)
    end
    actions.save(action)
  end
  follow_ups.on('awaits_approval', add)
  follow_ups.on('awaits_connection', add)

  follow_ups.on('stops_asking', function(action)
    for id in pairs(action.shown_by or NONE) do tell(id, 'ZREM', action.id) end
    action.shown_by = nil
  end)

  -- An outer call of the same user waits for this one too, as a second try does.
  follow_ups.on('joined', function(holder, item)
    local outer_id, joiners = item.action.parent, holder.joined_within or {}
    if not (outer_id and holder.user) or holder.ended_at or holder.user ~= item.action.user or holder.parent == outer_id then return end
    if joiners[#joiners] ~= outer_id then table.insert(joiners, outer_id) end
    if #joiners > MOST_JOINERS then table.remove(joiners, 1) end
    holder.joined_within = joiners
    add(holder)
    for _, id in ipairs(holder.prompt and call('ZRANGE', prefix .. 'prompts:' .. holder.id, 0, MOST_PASSED_ON - 1) or NONE) do
      add(actions.load(id) or NONE)
    end
  end)

  -- The calls within it may go on asking for longer than it is kept.
  follow_ups.on('ended', function(action)
    if action.prompt then call('UNLINK', prefix .. 'prompts:' .. action.id) end
  end)

  follow_ups.on('approved', function(action)
    if not action.prompt then return end
    action.prompt = nil
    show_first(action)
  end)
end

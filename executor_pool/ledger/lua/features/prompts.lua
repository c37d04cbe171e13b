--@include approval
--@include connections
-- What a call asks of its own user: to connect an account, or to confirm it. That is its prompt.
--
-- A user's app follows only the calls that it has made. So an outer call shows the prompts of the calls within it, one
-- at a time, and numbers their requests for approval among its own. `prompts:<outer call's id>` lists those calls.

local prompts = {}
do
  local DEEPEST = 9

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
    if is_request and outer.status ~= 'awaiting_approval' then outer.asked = (outer.asked or 0) + 1 end
    actions.save(outer)
  end

  local function tell_outer_calls(action, ...)
    local command, outer = {...}, actions.load(action.parent)
    for _ = 1, DEEPEST do
      if not outer then return end
      if not outer.ended_at then
        call(command[1], prefix .. 'prompts:' .. outer.id, unpack(command, 2))
        show_first(outer)
      end
      outer = actions.load(outer.parent)
    end
  end

  local function add(action)
    if not (action.parent and is_asking(action)) then return end
    action.prompts_outer = true
    set_meta('order', meta.order + 1)
    tell_outer_calls(action, 'ZADD', whole(meta.order), action.id)
    actions.save(action)
  end
  follow_ups.on('awaits_approval', add)
  follow_ups.on('awaits_connection', add)

  follow_ups.on('stops_asking', function(action)
    if not action.prompts_outer then return end
    action.prompts_outer = nil
    tell_outer_calls(action, 'ZREM', action.id)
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

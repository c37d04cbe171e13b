--@include behind
--@include files
--@include hooks
--@include lifecycle
-- Has the registry's `on_end` functions told that a call has ended, or that its end has changed. Each notice is an
-- action, "<call's id>-e<number>". A function gets the notices of one call in their order.

do
  local function input_of(action)
    local output = action.status == 'succeeded' and (actions.payload(action, 'shown_output') or actions.payload(action, 'output'))
    local ended = '"ended":' .. views.summary(action)
    local shown = actions.payload(action, 'shown_input') or actions.payload(action, 'input')
    -- The audit has the call's own arguments and output already.
    return {input = '{' .. ended .. member('output', output) .. ',' .. string.sub(shown, 2), shown_input = '{"arguments":{},"masked":true}'}
  end

  local function notify(action, tool)
    local told, set_off_by = action.told or {count = 0, latest = {}}, {[tool] = true}
    for earlier in pairs(action.set_off_by or NONE) do set_off_by[earlier] = true end
    local notice = {id = action.id .. '-e' .. whole(told.count + 1), tool = tool, planner = action.planner, tenant = action.tenant,
      user = action.user, run_id = action.run_id, subjects = action.subjects, internal = true, end_of = action.id,
      set_off_by = set_off_by, revision = catalog.rules(tool).revision}
    local before = told.latest[tool]
    action.told, told.count, told.latest[tool] = told, told.count + 1, notice.id
    if action.files then files.pass_to_action(action, notice) end
    lifecycle.create(notice, input_of(action), nil, function() behind.wait(notice, before) end)
  end

  -- A call that is rejected at once, or is found to be a repeat, never was a call of its own.
  follow_ups.on('ended', function(action, was_never_open)
    local tools = (catalog.rules(action.tool) or NONE).on_end
    if not tools or was_never_open or action.same_as or action.purged or request.erases then return end
    for _, tool in ipairs(tools) do
      if catalog.rules(tool) and not (action.set_off_by or NONE)[tool] then notify(action, tool) end
    end
  end)

  -- A function is not told of the calls that it has made itself, however indirectly, or it would never stop.
  hooks.add('parent', {arrives = function(item) item.action.set_off_by = (actions.load(item.action.parent) or NONE).set_off_by end})
end

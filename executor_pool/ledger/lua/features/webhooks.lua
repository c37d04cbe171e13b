--@include behind
--@include completions
-- Callbacks: requests from a provider, which a tool's `webhook` function judges. Each is an action of its own,
-- "<call's id>-w<number>", and only that function's verdict changes the call.
--
-- Whoever has a call's token can send callbacks, so those of one call are bounded: how many are open, how many come in
-- a minute, and how many are kept. `callbacks` in the call's record keeps count.

local webhooks = {}
do
  local MOST_OPEN, MOST_IN_A_MINUTE, MOST_KEPT = 16, 120, 64

  local function id_of(action, number) return action.id .. '-w' .. whole(number) end

  -- The hidden tool that judges the action's callbacks, if it has one.
  function webhooks.judge_of(action)
    local tool = (catalog.rules(lanes.tool_of(action)) or NONE).webhook
    return tool and catalog.rules(tool) and tool
  end

  function webhooks.is_awaited(action) return not action.purged and completions.would_count(action, NONE) end

  local function has_room(count, bytes)
    local open = 0
    for _ in pairs(count.open) do open = open + 1 end
    if now >= count.since + 60 * SECOND then count.since, count.lately = now, 0 end
    return open < MOST_OPEN and count.lately < MOST_IN_A_MINUTE and (meta.open or 0) + 0 < config.max_open
      and not server.would_pass(0.7, 2 * bytes)
  end

  local function forget(callback)
    if not (callback and callback.ended_at) then return end
    lifecycle.unlist(callback.status, callback)
    actions.delete(callback)
  end

  -- Returns the id of the action that judges this request, or nil if there is no room for one.
  -- `digest` stands for the request, so that an equal one shares the action while that is open.
  function webhooks.receive(action, text, digest)
    local count = action.callbacks or {open = {}, total = 0, since = now, lately = 0}
    if count.open[digest] then return id_of(action, count.open[digest]) end
    if not has_room(count, #text) then return nil end
    action.callbacks, count.total, count.lately, count.open[digest] = count, count.total + 1, count.lately + 1, count.total + 1
    actions.save(action)
    if count.total > MOST_KEPT then forget(actions.load(id_of(action, count.total - MOST_KEPT))) end
    local tool = webhooks.judge_of(action)
    local callback = {id = id_of(action, count.total), tool = tool, planner = action.planner, tenant = action.tenant,
      user = action.user, run_id = action.run_id, subjects = action.subjects, internal = true, callback_of = action.id,
      acts_in = runs.refs_above(action), idempotency_key = action.idempotency_key or action.id, revision = catalog.rules(tool).revision}
    actions.set_payload(callback, 'callback', text)
    -- It waits for the tool to defer the call, since the function may need the checkpoint that the tool saves by then.
    lifecycle.create(callback, {input = '{"arguments":{}}'}, nil, function() behind.wait(callback, action.id) end)
    return callback.id
  end

  -- The action whose input and checkpoint a callback's function gets.
  function webhooks.source_of(callback)
    local action = actions.load(callback.callback_of)
    return action and not action.purged and action or callback
  end

  -- The id of one of the action's callbacks that have yet to be judged.
  function webhooks.pending(action)
    local _, number = next((action.callbacks or NONE).open or NONE)
    return number and id_of(action, number)
  end

  -- The callback's output says what came of it. `outcome.callback` is there unless the function has given a verdict.
  follow_ups.on('answered', function(callback, outcome)
    if not callback.callback_of or outcome.callback == 'refused' then return end
    local action = actions.load(callback.callback_of)
    local completion = outcome.kind == 'refused' and {error = outcome.error}
      or {output = outcome.output, shown_output = outcome.shown_output, output_lost = outcome.output_lost}
    completion.token = callback.id
    local function end_as(word) lifecycle.finish(callback, 'succeeded', {output = encode(word), report = outcome.report}) end
    if outcome.callback == 'waits' then
      end_as('waiting')
    elseif action and completions.would_count(action, completion) then
      server.replicate()
      end_as('completed')
      action.untrusted = action.untrusted or callback.untrusted
      completions.apply(action, completion)
    else
      end_as('late')
    end
    return true
  end)

  local function close(callback)
    actions.set_payload(callback, 'callback', nil)
    local action = actions.load(callback.callback_of)
    for digest, number in pairs(action and (action.callbacks or NONE).open or NONE) do
      if id_of(action, number) == callback.id then
        action.callbacks.open[digest] = nil
        actions.save(action)
      end
    end
  end

  follow_ups.on('ended', function(action)
    if action.callback_of then close(action) end
  end)
end

--@include base
-- An action's record, its idempotency keys, and how long both are kept.
--
-- `action:<id>` is a hash. `state` is the ledger's own JSON. `input`, `output`, `checkpoint`,
-- `progress` and `report` are opaque; `shown_input` and `shown_output` exist where masking differs.
-- `links:<id>` holds what came later: "waiter <client>", "key <digest>" and "run <ref>".

local actions = {}
do
  local NONE = {}

  function actions.key(id) return prefix .. 'action:' .. id end
  function actions.load(id) return id and decode(call('HGET', actions.key(id), 'state')) or nil end

  -- Stores the state with any further fields and values, and returns its JSON.
  function actions.save(action, ...)
    local state = encode(action)
    call('HSET', actions.key(action.id), 'state', state, ...)
    return state
  end

  function actions.link(action, kind, name)
    if call('SADD', prefix .. 'links:' .. action.id, kind .. ' ' .. name) == 1 and not action.linked then
      action.linked = true
      actions.save(action)
    end
  end

  function actions.links(action, kind)
    if not action.linked then return NONE end
    local names = {}
    for _, link in ipairs(call('SMEMBERS', prefix .. 'links:' .. action.id)) do
      names[#names + 1] = string.match(link, '^' .. kind .. ' (.*)')
    end
    return names
  end

  function actions.holder(digest) return digest and actions.load(call('GET', prefix .. 'key:' .. digest)) end
  function actions.hold(digest, action) call('SET', prefix .. 'key:' .. digest, action.id) end

  function actions.holds(action, digest)
    return digest and call('GET', prefix .. 'key:' .. digest) == action.id
  end

  function actions.caller_keys(action)
    local digests = {action.caller_key}
    for _, digest in ipairs(actions.links(action, 'key')) do digests[#digests + 1] = digest end
    return digests
  end

  -- A run keeps an action, and its callers' keys, for as long as the run itself is kept.
  function actions.pin(action, ref)
    if call('ZADD', prefix .. 'run-actions:' .. ref, 'NX', action.order, action.id) == 1 then
      action.pins = (action.pins or 0) + 1
    end
  end

  -- The same for a run that joined the action, which must also keep its replay.
  function actions.share(action, ref)
    actions.pin(action, ref)
    if ref ~= action.run then actions.link(action, 'run', ref) end
    actions.save(action)
  end

  function actions.is_kept_by(action, ref) return ref and call('ZSCORE', prefix .. 'run-actions:' .. ref, action.id) end

  local function may_have_taken_effect(action) return action.status == 'succeeded' or action.status == 'unknown' end

  -- The replay of an `unknown` write only borrows the tool's key. This is whom it goes back to.
  function actions.lender(action)
    local lender = actions.load(action.key_from)
    while lender and not may_have_taken_effect(lender) do lender = actions.load(lender.key_from) end
    return lender
  end

  local function lifetime(action)
    if action.status == 'unknown' then return config.keep_unknown end
    if action.status == 'failed' then return config.keep_failed end
    return (action.caller_key or action.tool_key) and config.keep_keyed or config.keep_succeeded
  end

  local function time_left(action) return math.max(1, (action.amended_at or action.ended_at) + lifetime(action) - now) end

  local function keep(key, left)
    if left then call('PEXPIRE', key, left) else call('PERSIST', key) end
  end

  -- Sets the expiry of an ended action and of the keys that lead to it, and frees those it gives up.
  function actions.retain(action)
    local left = (action.pins or 0) == 0 and whole(time_left(action))
    keep(actions.key(action.id), left)
    if action.linked then keep(prefix .. 'links:' .. action.id, left) end
    -- A rejected replay keeps its keys: freeing them would let the original's call run again.
    local spends_no_key = action.status == 'rejected' and not action.replay_of and (action.pins or 0) == 0
    for _, digest in ipairs(actions.caller_keys(action)) do
      if actions.holds(action, digest) then
        if spends_no_key then call('DEL', prefix .. 'key:' .. digest) else keep(prefix .. 'key:' .. digest, left) end
      end
    end
    if actions.holds(action, action.tool_key) then
      local heir = may_have_taken_effect(action) and action or actions.lender(action)
      if heir then
        call('SET', prefix .. 'key:' .. action.tool_key, heir.id, 'PX', time_left(heir))
      else
        call('DEL', prefix .. 'key:' .. action.tool_key)
      end
    end
  end

  -- The action as a planner gets it; `members` are further JSON members.
  function actions.view(action, members)
    local output = action.status == 'succeeded' and call('HGET', actions.key(action.id), 'output')
    return '{"action":' .. encode(action) .. member('output', output) .. (members or '') .. '}'
  end
end

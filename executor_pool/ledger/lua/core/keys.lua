--@include actions
-- Idempotency keys, and all else that must be kept for as long as an action is.
--
-- `key:<digest>` holds the id of the action that a key leads to. `joins:<id>` lists what came to an
-- action later: "key <digest>" for a caller's key, and "run <ref>" for a run that keeps it. There may
-- be any number of those, so a change reaches them in steps.

local keys = {}
do
  local JOINS_TO_A_STEP, MOST_REPLAYS = 32, 32

  local function key_of(digest) return prefix .. 'key:' .. digest end
  local function joins_of(id) return prefix .. 'joins:' .. id end

  local function keep(key, left)
    if left then call('PEXPIRE', key, left) else call('PERSIST', key) end
  end

  function keys.holder(digest) return digest and actions.load(call('GET', key_of(digest))) end
  function keys.holds(id, digest) return digest and call('GET', key_of(digest)) == id end

  -- Whether an action may hold its key as a schema other than `revision` spells it. A borrowed key keeps its lender's spelling.
  function keys.may_be_respelled(holder, revision) return holder.revision ~= revision or holder.key_from end

  function keys.hold(digest, action)
    local left = actions.expiry(action)
    if left then call('SET', key_of(digest), action.id, 'PX', left) else call('SET', key_of(digest), action.id) end
  end

  -- The action's replay, unless the action has succeeded after all: its replay may then point back to it.
  local function replay_of(action) return action and action.status ~= 'succeeded' and actions.load(action.replayed_by) or nil end

  -- The last of the replays that follow one another from this action, or itself.
  function keys.last_replay(action)
    for _ = 1, MOST_REPLAYS do
      local replay = replay_of(action)
      if not replay then break end
      action = replay
    end
    return action
  end

  -- A caller's key leads to the replay of its action, also before the steps have reached it.
  function keys.callers_action(digest) return keys.last_replay(keys.holder(digest)) end

  -- The record must be saved afterwards. So it must after `keys.add_callers` and `keys.pin`.
  local function add_join(action, entry)
    call('RPUSH', joins_of(action.id), entry)
    action.joined = true
    if action.ended_at then keep(joins_of(action.id), actions.expiry(action)) end
  end

  function keys.add_callers(digest, action)
    keys.hold(digest, action)
    if digest ~= action.caller_key then add_join(action, 'key ' .. digest) end
  end

  -- A run keeps an action, and its callers' keys, for as long as the run itself is kept.
  function keys.pin(action, ref)
    if call('ZADD', prefix .. 'run-actions:' .. ref, 'NX', action.order, action.id) == 0 then return end
    action.pins = (action.pins or 0) + 1
    if ref ~= action.run then add_join(action, 'run ' .. ref) end
    if action.ended_at and action.pins == 1 then keys.retain(action) end
  end

  function keys.is_pinned_by(action, ref) return ref and call('ZSCORE', prefix .. 'run-actions:' .. ref, action.id) end

  local function may_have_taken_effect(action)
    return action.status == 'succeeded' or action.status == 'unknown' or action.doubt
  end

  -- The action to which a borrowed tool's key goes back: the nearest of its lenders that may have taken effect.
  function keys.lender(action)
    local lender = actions.load(action.key_from)
    while lender and not may_have_taken_effect(lender) do lender = actions.load(lender.key_from) end
    return lender
  end

  -- If the action holds its tool's key, gives that to `keeper`, which has ended, or else frees it.
  function keys.pass_on(action, keeper)
    if not keys.holds(action.id, action.tool_key) then return end
    if keeper then
      call('SET', key_of(action.tool_key), keeper.id, 'PX', actions.time_left(keeper))
    else
      call('DEL', key_of(action.tool_key))
    end
  end

  local function update_callers(id, action, replay, digest)
    if not keys.holds(id, digest) then return end
    if replay then return keys.add_callers(digest, replay) end
    -- A rejected replay keeps its keys: freeing them would let the original's call run again.
    if not action or (action.status == 'rejected' and not action.replay_of and not action.pins) then
      return call('DEL', key_of(digest))
    end
    keep(key_of(digest), actions.expiry(action))
  end

  local function update_joins(id, action, from)
    local replay = replay_of(action)
    local entries = call('LRANGE', joins_of(id), from, from + JOINS_TO_A_STEP - 1)
    for _, entry in ipairs(entries) do
      local kind, name = string.match(entry, '^(%a+) (.*)')
      if kind == 'key' then
        update_callers(id, action, replay, name)
      elseif replay and keys.is_pinned_by(action, name) then
        keys.pin(replay, name)
      end
    end
    if replay then actions.save(replay) end
    local has_more = #entries == JOINS_TO_A_STEP
    if has_more then set_due('joins', id .. ' ' .. from + JOINS_TO_A_STEP, now) end
    keep(joins_of(id), not has_more and (not action and '1' or actions.expiry(action)))
    return #entries
  end

  function timers.joins(name)
    local id, from = string.match(name, '^(.*) (%d+)$')
    return update_joins(id, actions.load(id), tonumber(from))
  end

  function keys.retain_payloads(action)
    if action.spilled then keep(actions.payload_key(action.id), actions.expiry(action)) end
  end

  -- Brings all that belongs to an ended action in line with its status and its expiry.
  function keys.retain(action)
    if action.files then set_due('files', 'action ' .. action.id, now) end
    keys.retain_payloads(action)
    if action.caller_key then update_callers(action.id, action, replay_of(action), action.caller_key) end
    if action.joined then update_joins(action.id, action, 0) end
    if action.tool_key then keys.pass_on(action, may_have_taken_effect(action) and action or keys.lender(action)) end
  end
end

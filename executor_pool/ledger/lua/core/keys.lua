--@include actions
--@include follow_ups
--@include journal
--@include remembered
-- Idempotency keys, and all else that must be kept for as long as an action is.
--
-- `key:<digest>` holds the id of the action that a key leads to. `joins:<id>` lists what came to an
-- action later: "key <digest>" for a caller's key, and "run <ref>" for a run that keeps it. There may
-- be any number of those, so a change reaches them in steps. The keys of writes outlast all this: see remembered.lua.

local keys = {}
do
  local JOINS_TO_A_STEP, MOST_REPLAYS = 32, 32

  local KEY = prefix .. 'key:'
  local function key_of(digest) return KEY .. digest end
  local function joins_of(id) return prefix .. 'joins:' .. id end

  local function keep(key, left)
    if left then call('PEXPIRE', key, left) else call('PERSIST', key) end
  end

  function keys.holder(digest) return digest and (actions.load(call('GET', key_of(digest))) or remembered.holder(digest)) end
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
      local replay = action and action.replayed_by and replay_of(action)
      if not replay then break end
      action = replay
    end
    return action
  end

  -- A caller's key leads to the replay of its action, also before the steps have reached it.
  function keys.callers_action(digest) return keys.last_replay(keys.holder(digest)) end

  -- Lists what has come to the action. Its record must be saved afterwards, as after `keys.add_callers` and `keys.pin`.
  local function add_join(action, entry)
    call('RPUSH', joins_of(action.id), entry)
    action.joined = true
    if action.ended_at then keep(joins_of(action.id), actions.expiry(action)) end
  end

  -- Whether its keys are remembered after it has gone.
  function keys.is_lasting(action) return (action.effect or (catalog.rules(action.tool) or NONE).effect or 'read') ~= 'read' end

  local function remember_callers(digest, action, came_at)
    if not (action.ended_at and keys.is_lasting(action)) or (action.status == 'rejected' and not action.replay_of) then return end
    if action.voided and action.parent then return remembered.forget(digest, action.id) end
    remembered.keep_callers_key(digest, action, came_at)
  end

  function keys.add_callers(digest, action)
    keys.hold(digest, action)
    remember_callers(digest, action, now)
    if digest ~= action.caller_key then add_join(action, 'key ' .. digest) end
  end

  local function pin_one(action, ref)
    if call('ZADD', prefix .. 'run-actions:' .. ref, 'NX', action.order, action.id) == 0 then return false end
    action.pins = (action.pins or 0) + 1
    if ref ~= action.run then add_join(action, 'run ' .. ref) end
    if action.ended_at and action.pins == 1 then keys.retain(action) end
    return true
  end

  -- A run keeps an action, its callers' keys and the replays that those lead to, for as long as the run itself is kept.
  function keys.pin(action, ref)
    if not pin_one(action, ref) then return end
    for _ = 1, MOST_REPLAYS do
      action = replay_of(action)
      if not (action and pin_one(action, ref)) then return end
      actions.save(action)
    end
  end

  function keys.is_pinned_by(action, ref) return ref and call('ZSCORE', prefix .. 'run-actions:' .. ref, action.id) end

  -- The refs that pin the action, out of its run and its first `most` joins; and whether it has further joins.
  function keys.keepers(action, most)
    local entries = action.pins and action.joined and call('LRANGE', joins_of(action.id), 0, most - 1) or NONE
    local found = {action.pins and keys.is_pinned_by(action, action.run) and action.run or nil}
    for _, entry in ipairs(entries) do
      local ref = string.match(entry, '^run (.*)')
      if keys.is_pinned_by(action, ref) then found[#found + 1] = ref end
    end
    return found, #entries == most
  end

  function keys.may_have_taken_effect(action)
    return action.status == 'succeeded' or action.status == 'unknown' or action.doubt or (action.partial and not action.cached)
  end

  -- The action to which a borrowed tool's key goes back: the nearest of its lenders that may have taken effect.
  function keys.lender(action)
    local lender = actions.load(action.key_from)
    while lender and not keys.may_have_taken_effect(lender) do lender = actions.load(lender.key_from) end
    return lender
  end

  -- Whether making an ended call again could repeat what its own tool did, then or for one that lent it its key.
  function keys.bars_repeat(action)
    while action do
      if action.status == 'succeeded' then return not action.reversed end
      if action.status == 'unknown' or action.doubt then return true end
      action = not action.resumes and actions.load(action.key_from)
    end
    return false
  end

  function keys.free(action, digest)
    if keys.holds(action.id, digest) then call('DEL', key_of(digest)) end
    remembered.forget(digest, action.id)
  end

  local function pass(action, digest, keeper)
    if not keeper then return keys.free(action, digest) end
    if not keys.holds(action.id, digest) then return end
    if keys.is_lasting(keeper) and not keeper.voided then remembered.keep_tool_key(digest, keeper) end
    if keeper.outstanding then return call('SET', key_of(digest), keeper.id) end
    local left = actions.time_left(keeper)
    local lapses_at = remembered.key_lapses_at(digest == keeper.via_key and keeper.via or keeper.tool, keeper.amended_at or keeper.ended_at)
    call('SET', key_of(digest), keeper.id, 'PX', lapses_at and whole(math.max(1, math.min(left + 0, lapses_at - now))) or left)
  end

  -- If the action holds its tool's key, gives that to `keeper`, which has ended, or else frees it.
  -- The key of its fallback was never borrowed, so it stays with the action or is freed.
  function keys.pass_on(action, keeper)
    pass(action, action.tool_key, keeper)
    if action.via_key then pass(action, action.via_key, keeper == action and action or nil) end
  end

  local function update_callers(id, action, replay, digest)
    if not keys.holds(id, digest) then return end
    if replay then return keys.add_callers(digest, replay) end
    -- A rejected replay keeps its keys: freeing them would let the original's call run again.
    if not action or (action.status == 'rejected' and not action.replay_of and not action.pins) then
      return call('DEL', key_of(digest))
    end
    keep(key_of(digest), actions.expiry(action))
    remember_callers(digest, action)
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
    if action.spilled and not journal.awaits_recorder(action.id) then keep(actions.payload_key(action.id), actions.expiry(action)) end
  end

  -- Lets some of the payloads expire that the recorder has read. Says whether there are more.
  function keys.release_payloads()
    local ids, has_more = journal.take_recorded()
    for _, id in ipairs(ids) do
      local action = actions.load_whole(id)
      if action then keys.retain_payloads(action) else call('UNLINK', actions.payload_key(id)) end
    end
    return has_more
  end

  function timers.unrecorded()
    if keys.release_payloads() then set_due('unrecorded', 'all', now) end
    return 100
  end

  -- Brings all that belongs to an ended action in line with its status and its expiry.
  function keys.retain(action)
    if action.files then set_due('files', 'action ' .. action.id, now) end
    keys.retain_payloads(action)
    if action.caller_key then update_callers(action.id, action, replay_of(action), action.caller_key) end
    if action.joined then update_joins(action.id, action, 0) end
    local replay = action.replayed_by and action.pins and replay_of(action)
    if replay and keys.is_pinned_by(action, action.run) then
      keys.pin(replay, action.run)
      actions.save(replay)
    end
    if action.tool_key or action.via_key then
      keys.pass_on(action, keys.may_have_taken_effect(action) and action or keys.lender(action))
    end
    follow_ups.announce('retained', action)
  end
end

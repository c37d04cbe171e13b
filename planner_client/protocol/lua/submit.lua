--@include lifecycle
-- Accepts, joins or rejects a batch of calls.
--
-- Request: {catalog, calls = [{action, input, shown_input, rejection, runs, notice, any_arguments, replay}]}
--   `action` is the start of the state, worked out against catalog version `catalog`.
--   The `rejection` of an unknown tool lists the `near` names, nearest first.
-- Reply: {"stale": true} if the catalog has changed since, with nothing done. Otherwise for each
--   call "queued", an action's view, or {"refused": code, "message"} where nothing was recorded.
-- Events: submitted, ended (rejected, or a key's holder expired), joined, replayed.
-- Sent again, it finds each id, also that of a call that joined another, and changes nothing.

if (meta.catalog or '') ~= request.catalog then return '{"stale":true}' end

local MEMORY_SHARE = 0.8  -- the rest is for the outputs and events of what was accepted

local function memory_shortage()
  local info = redis.pcall('INFO', 'memory')
  local most = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  if most == 0 then
    if meta.journal_room then call('HDEL', prefix .. 'meta', 'journal_room') end
    return nil
  end
  write_even_if_full()
  set_meta('journal_room', math.floor(most / 8))
  if tonumber(string.match(info, '\nused_memory:(%d+)')) + 3 * #ARGV[2] > most * MEMORY_SHARE then
    return 'Redis has used ' .. MEMORY_SHARE * 100 .. '% of its maxmemory. Let the backlog drain, give Redis more '
      .. 'memory, or keep results for less time with EXECUTOR_POOL_KEEP_SUCCEEDED_SECONDS on the workers.'
  end
end
local shortage = memory_shortage()

local function refused(code, message) return encode({refused = code, message = message}) end

local function same_call(holder, action)
  return holder.tool == action.tool and holder.fingerprint == action.fingerprint
end

local function conflict(holder, whose)
  return {code = 'key_conflict', message = whose .. ' already belongs to a call of ' .. holder.tool
    .. ' with other arguments (' .. holder.status .. '). Send the same arguments to get its result.'}
end

local function join(holder, action, how)
  -- Or a late copy of this request would find the key freed, and start a call that nobody waits for.
  if not shortage then
    call('HSET', actions.key(action.id), 'joined', holder.id)
    call('PEXPIRE', actions.key(action.id), LONGEST_IN_TRANSIT)
  end
  if action.run then actions.share(holder, action.run) end
  if how == 'tool_key' and action.caller_key then
    actions.hold(action.caller_key, holder)
    actions.link(holder, 'key', action.caller_key)
  end
  if holder.ended_at then actions.retain(holder) end
  journal.add('joined', holder, encode(holder))
  journal.attach('data', encode({planner = action.planner, run = action.run, tenant = action.tenant, key = action.key, by = how}))
  return actions.view(holder, ',"duplicate":true')
end

-- The callers' keys of the original lead to its replay from now on, and their runs keep it.
local function take_over(original, action, signature)
  call('SET', prefix .. 'replayed:' .. original.id, action.id, 'PX', config.keep_unknown)
  lifecycle.unlist(original.status, original)
  original.replayed_by = action.id
  if call('EXISTS', actions.key(original.id)) == 1 then actions.save(original) end
  for _, digest in ipairs(actions.caller_keys(original)) do
    if actions.holds(original, digest) or not actions.holder(digest) then
      actions.hold(digest, action)
      if digest ~= action.caller_key then actions.link(action, 'key', digest) end
    end
  end
  for _, ref in ipairs(actions.links(original, 'run')) do
    if actions.is_kept_by(original, ref) then actions.share(action, ref) end
  end
  if action.ended_at then actions.retain(action) end
  journal.add('replayed', original, encode(original))
  journal.attach('data', encode(signature))
end

-- Returns the action to replay, or nil and the reply that settles the call.
local function replayable(item)
  local id = item.action.replay_of
  local original = actions.load(id) or item.replay.original
  local earlier = original.replayed_by or call('GET', prefix .. 'replayed:' .. id)
  if earlier then
    local replay = actions.load(earlier)
    return nil, replay and actions.view(replay, ',"duplicate":true')
      or refused('not_replayable', 'The action was already replayed as ' .. earlier .. '.')
  end
  if not original.ended_at or original.status == 'succeeded' then
    return nil, refused('not_replayable', 'Its status is ' .. original.status .. ', so there is nothing to replay.')
  end
  if original.status == 'unknown' and not item.replay.allow_unknown then
    return nil, refused('not_replayable', 'Its outcome is unknown: it may have taken effect. Check with the '
      .. 'provider, then resolve it, or replay it with --allow-unknown.')
  end
  return original
end

-- The action that the tool's key leads to. One that can no longer start in time gives the key up first.
local function tool_key_holder(action)
  local holder = actions.holder(action.tool_key)
  if holder and lifecycle.expire_if_late(holder) then return actions.holder(action.tool_key) end
  return holder
end

-- Whether somebody asked for the `unknown` holder of a tool's key to run again, with this replay or an earlier one.
local function lends_key(holder, original)
  return original and holder.status == 'unknown'
    and (holder.id == original.id or holder.id == (actions.lender(original) or {}).id)
end

local function forbidden(action, tool)
  return policy.refusal(action.planner, runs.chain(action.run), tool, catalog.rules(tool).effect)
end

local function suggestion(action, near)
  for _, tool in ipairs(near) do
    if catalog.rules(tool) and not forbidden(action, tool) then return " Did you mean '" .. tool .. "'?" end
  end
  return ' Use one of the tools that you were given.'
end

local function submit(item)
  local action = item.action
  local seen = call('HMGET', actions.key(action.id), 'state', 'joined')
  local known = decode(seen[1]) or actions.load(seen[2])
  if known then return actions.view(known, not seen[1] and ',"duplicate":true' or nil) end

  local original, settled, rejection
  if item.replay then
    original, settled = replayable(item)
    if settled then return settled end
  end
  if item.runs then
    local run
    run, rejection = runs.open(item.runs)
    action.run = run and run.ref
    local chain = runs.chain(action.run)
    for i, ancestor in ipairs(chain) do
      ancestor.closed_at = nil
      if i > 1 then
        action.ancestors = action.ancestors or {}
        action.ancestors[i - 1] = ancestor.ref
      end
    end
  end

  local fault = item.rejection
  if fault and fault.near then fault.message, fault.near = fault.message .. suggestion(action, fault.near), nil end

  local holder = actions.holder(action.caller_key)
  local key_is_free = not holder or (original and holder.id == original.id)
  if not key_is_free then
    -- A rejection spends no key: only the run that met it gets it again.
    key_is_free = holder.status == 'rejected' and not holder.replay_of
    if (item.any_arguments or same_call(holder, action)) and (not key_is_free or actions.is_kept_by(holder, action.run)) then
      return join(holder, action, 'caller_key')
    end
    if not key_is_free then rejection = rejection or fault or conflict(holder, 'This idempotency key') end
  end

  -- A planner learns nothing of a tool that it may not call, not even what was wrong with the call.
  if catalog.rules(action.tool) then rejection = forbidden(action, action.tool) or rejection end
  rejection = rejection or fault or catalog.oversized(action.tool, action.uses)

  holder = not rejection and tool_key_holder(action)
  if holder and lends_key(holder, original) then
    action.key_from = holder.id
  elseif holder then
    if same_call(holder, action) then
      if original then take_over(original, holder, action.replay) end
      return join(holder, action, 'tool_key')
    end
    rejection = conflict(holder, "The tool's key for these arguments")
  end

  if shortage then return refused('full', shortage) end
  if not rejection and (tonumber(meta.open) or 0) >= config.max_open then
    return refused('full', whole(config.max_open) .. ' actions are waiting or running. Let the backlog drain, '
      .. 'or raise EXECUTOR_POOL_MAX_OPEN on the workers.')
  end
  rejection = rejection or budgets.reserve(action)
  local fallback = action.fallback
  if fallback and (forbidden(action, fallback.tool) or catalog.oversized(fallback.tool, fallback.uses)) then
    action.fallback = nil
  end

  -- Only a run remembers a rejection under its key.
  if not key_is_free or (rejection and (original or not action.run)) then action.caller_key = nil end
  if action.caller_key then actions.hold(action.caller_key, action) end
  if action.tool_key and not rejection then actions.hold(action.tool_key, action) end
  if seen[2] then call('DEL', actions.key(action.id)) end  -- what it joined is gone; its expiry must not stay
  lifecycle.create(action, item.input, item.shown_input, rejection)
  if rejection then return actions.view(action) end
  if original then take_over(original, action, action.replay) end
  if item.notice then lifecycle.create(item.notice.action, item.notice.input) end
  return action.status == 'queued' and '"queued"' or actions.view(action)
end

local replies = {}
for i, item in ipairs(request.calls) do replies[i] = submit(item) end
return reply(array(replies))

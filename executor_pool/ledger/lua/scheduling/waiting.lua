--@include health
--@include approval
--@include ordered
--@include awaiting
--@include webhooks
-- Why an action has not ended: {reason, limit, key, queue, seconds, behind, role, account, callback}, or nil if it has.

local function waiting(action)
  if action.ended_at then return nil end
  local hold = action.hold or NONE
  if hold.reason == 'ordered' then
    local line, id = ordered.blocker(action)
    local limit, key = string.match(line or '|', '^([^|]*)|(.*)')
    local is_stuck = (actions.load(id) or NONE).status == 'unknown'
    return {reason = is_stuck and 'stuck' or 'ordered', limit = limit, key = key ~= '' and key or nil, behind = id}
  elseif hold.reason == 'later' or hold.reason == 'deferred' or hold.reason == 'poll' then
    return {reason = hold.reason, seconds = math.max(0, hold.till - now) / 1000, callback = webhooks.pending(action)}
  elseif hold.reason == 'behind' then
    return {reason = 'behind', behind = action.behind}
  elseif hold.reason == 'account' then
    return {reason = 'account', account = hold.account}
  elseif action.prompt and action.status ~= 'awaiting_approval' then
    return {reason = 'prompt', behind = action.prompt}
  elseif hold.reason == 'calls' then
    local asker = awaiting.first_to_ask(action)
    return {reason = asker and 'inner_approval' or 'calls', behind = asker}
  elseif action.status ~= 'queued' then
    return {reason = action.status, role = hold.reason == 'approval' and approval.role_of(action) or nil}
  end
  local tool, breaker = lanes.tool_of(action), health.breaker_of(action)
  if health.of(tool).paused then return {reason = 'paused'} end
  if not catalog.is_served(tool) then
    local anyone = call('ZCOUNT', prefix .. 'workers', now, '+inf') > 0
    return {reason = anyone and 'unserved' or 'no_worker', queue = (catalog.rules(tool) or NONE).queue}
  end
  local parking = action.hold
    or (breaker.probe or (breaker.open_till or 0) > now) and {reason = 'breaker', till = breaker.open_till}
    or lanes.parked(lanes.of(action)) or lanes.parked(tool) or {reason = server.lacks_replicas() and 'replicas' or 'slot'}
  return {reason = parking.reason, limit = parking.limit, key = parking.key,
    seconds = parking.till and math.max(0, parking.till - now) / 1000}
end

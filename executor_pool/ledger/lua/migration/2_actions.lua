-- From format 1 to 2. An action was a hash, whose record named its fields in full and kept no defaults.
-- One that may run again is converted once Python has pinned its defaults.

-- Format 1 kept a run's tenant only in its loop and its calls. This hash has, under "own <ref>" for a run's calls and
-- "below <ref>" for its sub-runs', the tenant that all of them have, or else ''.
local SEEN = prefix .. 'migration-tenants'

local function note_tenant(field, tenant)
  local earlier = call('HGET', SEEN, field)
  call('HSET', SEEN, field, (earlier or tenant) == tenant and tenant or '')
end

local function convert_links(action)
  for _, link in ipairs(call('SMEMBERS', prefix .. 'links:' .. action.id)) do
    local kind, name = string.match(link, '^(%a+) (.*)')
    if kind == 'run' then note_tenant('own ' .. name, action.tenant) end
    if kind ~= 'waiter' then
      call('RPUSH', prefix .. 'joins:' .. action.id, link)
      action.joined = true
    elseif not action.ended_at then
      call('SADD', prefix .. 'waiters:' .. action.id, name)
      action.watched = true
    end
  end
  call('UNLINK', prefix .. 'links:' .. action.id)
end

local function convert_holds(action)
  if action.status == 'awaiting_approval' then
    action.asked = 1
    holds.place(action, 'approval', math.min(action.submitted_at + config.approval_lapse, action.expires_at or math.huge))
    if not action.expires_at then clear_due('expire', action.id) end
  elseif action.retry_at then
    clear_due('retry', action.id)
    holds.place(action, 'backoff', action.retry_at)
  end
end

local function convert_action(action, stored, pinned)
  if action.linked then convert_links(action) end
  if action.run then note_tenant('own ' .. action.run, action.tenant) end
  for _, ref in ipairs(action.ancestors or NONE) do note_tenant('below ' .. ref, action.tenant) end
  convert_holds(action)
  action.decided = (action.resolution or action.approval or NONE).token
  action.retry_at, action.needs_approval, action.linked = nil, nil, nil
  if action.pins == 0 then action.pins = nil end
  if action.ended_at then action.waiter = nil end
  if action.ended_at and action.status ~= 'unknown' and not action.resolution then action.lease = nil end
  if action.status == 'succeeded' then action.doubt = nil end
  for _, name in ipairs({'input', 'shown_input', 'output', 'shown_output', 'checkpoint', 'progress'}) do
    if stored[name] then actions.set_payload(action, name, pinned[name] or stored[name]) end
  end
  lifecycle.set_report(action, stored.report)
  actions.save(action)
  migration.count_action()
  local left = actions.expiry(action)
  if left and action.spilled then call('PEXPIRE', actions.payload_key(action.id), left) end
  if left and action.joined then call('PEXPIRE', prefix .. 'joins:' .. action.id, left) end
end

local function read_old(id)
  if call('TYPE', actions.key(id)).ok ~= 'hash' then return nil end
  local stored = hash('action:' .. id)
  if not stored.state then call('DEL', actions.key(id)) end  -- the mark of a call that joined another
  return decode(stored.state), stored
end

local walk = {name = 'actions', to = 2, match = '*'}

function walk.convert(kind, name)
  if kind == 'lane' then lanes.refresh(name) end
  if kind ~= 'action' then return end
  local action, stored = read_old(name)
  if not action then return end
  if action.ended_at and action.status ~= 'unknown' and action.status ~= 'failed' then
    convert_action(action, stored, NONE)
  else
    local revisions = {[action.via or action.tool] = action.revision}
    if action.fallback then revisions[action.fallback.tool] = action.fallback.revision end
    migration.ask(name, {revisions = revisions, input = stored.input, shown_input = stored.shown_input})
  end
  migration.spend(#stored.input + #(stored.output or ''))
end

function walk.answered(id, pinned)
  local action, stored = read_old(id)
  if action then convert_action(action, stored, pinned) end
end

function walk.finish()
  for tool, json in pairs(hash('health')) do
    if (decode(json) or NONE).paused == true then steering.set_pause(tool, {}) end
  end
  call('HDEL', prefix .. 'meta', 'journal_room')
end

migration.add_walk(walk)

local function convert_run(_, ref)
  local run, head = decode(call('GET', prefix .. 'run:' .. ref)), decode(call('HGET', prefix .. 'run-data:' .. ref, 'head'))
  local own, below = unpack(call('HMGET', SEEN, 'own ' .. ref, 'below ' .. ref))
  local tenant = head and head.tenant or ((below or own) == own and own)
  if run and type(tenant) == 'string' and tenant ~= '' then
    run.tenant = tenant
    call('SET', prefix .. 'run:' .. ref, encode(run))
  end
end

migration.add_walk({name = 'runs', to = 2, match = 'run:*', convert = convert_run, finish = function() call('UNLINK', SEEN) end})

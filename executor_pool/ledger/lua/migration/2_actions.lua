-- From format 1 to 2. An action was a hash, whose record named its fields in full and kept no defaults.
-- One that may run again is converted once Python has pinned its defaults.

local function convert_links(action)
  for _, link in ipairs(call('SMEMBERS', prefix .. 'links:' .. action.id)) do
    local kind, name = string.match(link, '^(%a+) (.*)')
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

-- Format 1 kept a run's tenant only in its loop and its calls.
local function convert_run(ref)
  local run, head = runs.get(ref), decode(call('HGET', loops.key(ref), 'head'))
  local function tenant_at(place)
    local id = call('ZRANGE', prefix .. 'run-actions:' .. ref, place, place)[1]
    return id and ((read_old(id)) or actions.load(id) or NONE).tenant
  end
  local tenant = head and head.tenant or (tenant_at(0) == tenant_at(-1) and tenant_at(0))
  if run and type(tenant) == 'string' then
    run.tenant = tenant
    call('SET', prefix .. 'run:' .. ref, encode(run))
  end
end

local walk = {name = 'actions', to = 2, match = '*'}

function walk.convert(kind, name)
  if kind == 'lane' then lanes.refresh(name) end
  if kind == 'run' then convert_run(name) end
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

-- Registers a worker's group and release, and publishes its tools, limits and schedules.
--
-- A worker that starts replaces what the catalog has, except what a newer live release has too. Its release
-- catches up on that once the newer one has left. Of the pool's settings it changes only those that it names.
--
-- Request: {worker, group, release, lease_ms, serves = {tool = JSON}, tools, rules, limits = {name = JSON}, schedules,
--   asking = {tool = true} for those with an `approval` rule, config, salt, token, copy}. A worker that has been running
--   passes its `copy` of what operators had set. It then publishes only what Redis has lost or its release is owed,
--   so that it neither undoes a newer publication nor revives a retired tool.
-- Reply: {changed = the limits whose figures changed, copy}. `token` tells a request that was sent
--   again, which gets the same reply and does not undo a later publication.

local earlier = call('GET', prefix .. 'published:' .. request.token)
if earlier then return '{"changed":' .. earlier .. member('copy', encode(steering.copy())) .. '}' end

local KINDS = {tools = 'tools', rules = 'tools', limits = 'limits'}
local copy, changed = decode(request.copy), {}
local is_lost = copy and (copy.epoch ~= meta.epoch or copy.version + 0 > meta.version + 0)

local function missing_role()
  for tool, json in pairs(request.rules) do
    local role = decode(json).approvers
    if approval.is_unknown(role) then
      return 'The tool ' .. tool .. ' has approvers=' .. role .. ', and the policy in force has no such role. Add `'
        .. role .. ' = ["name"]` under [approvers] in the policy.'
    end
  end
end

local function register_group()
  for tool, served_as in pairs(request.serves) do
    call('HSET', prefix .. 'group:' .. request.group, tool, served_as)
    call('SADD', prefix .. 'groups:' .. tool, request.group)
  end
  call('PEXPIRE', prefix .. 'group:' .. request.group, 6 * request.lease_ms)
  new_version()
  for tool in pairs(request.serves) do catalog.groups(tool) end  -- drops those that are gone, so that deploys pile up none
end

local function register_release()
  local key = releases.key(request.release)
  if call('EXISTS', key) == 0 then
    for tool, json in pairs(request.rules) do
      local rules, spec = decode(json), request.asking[tool] and request.tools[tool]
      local version = (spec or rules.approvers) and encode({terms = rules.terms, approvers = rules.approvers, spec = spec})
      call('HSET', key, 'tools ' .. tool, version or '')
    end
    for limit in pairs(request.limits) do call('HSET', key, 'limits ' .. limit, '') end
    for _, schedule in ipairs(request.schedules) do call('HSET', key, 'schedules ' .. schedules.ref(schedule), '') end
  end
  call('PEXPIRE', key, 6 * request.lease_ms)
  if not copy then releases.leave_all() end
  releases.renew(request.release, now + request.lease_ms)
end

-- Has the live releases that declare a dropped schedule publish again if they outlast this one. It may be an old
-- release, which counts as the newest only because the pool had never met it.
local function owe_schedule(ref, live)
  for id in pairs(live) do
    local release = call('HEXISTS', releases.key(id), 'schedules ' .. ref) == 1 and releases.get(id)
    if release then
      release.waits_for = release.waits_for or {}
      release.waits_for[request.release] = true
      releases.save(id, release)
    end
  end
end

-- Without `replaces`, it only fills gaps.
local function publish(own, newer, replaces)
  local live, rivals, waits_for = releases.live(), {}, {}
  for id in pairs(newer) do rivals[#rivals + 1] = live[id] and id or nil end
  local function is_ours(kind, name)
    for _, id in ipairs(rivals) do
      if call('HEXISTS', releases.key(id), kind .. ' ' .. name) == 1 then
        waits_for[id] = true
        return false
      end
    end
    return true
  end

  for key, kind in pairs(KINDS) do
    for name, json in pairs(request[key]) do
      local before = call('HGET', prefix .. key, name)
      local is_wanted = before and replaces or not before and (not copy or kind == 'limits' or copy.tools[name])
      if is_ours(kind, name) and before ~= json and is_wanted then
        call('HSET', prefix .. key, name, json)
        set_meta('catalog', meta.version)
        if key == 'rules' and decode(json).key_for then remembered.review() end
        if key == 'rules' and decode(json).reads_past then policy.note_past_reader(name) end
        if before and key == 'limits' then changed[#changed + 1] = encode(name) end
      end
    end
  end

  local declared = {}
  for _, schedule in ipairs(request.schedules) do
    local ref = schedules.ref(schedule)
    declared[ref] = true
    if is_ours('tools', schedule.tool) and is_ours('schedules', ref) and (replaces or not schedules.get(ref)) then schedules.set(schedule) end
  end
  for tool in pairs(replaces and request.tools or NONE) do
    for _, ref in ipairs(is_ours('tools', tool) and schedules.drop_declared(tool, declared) or NONE) do owe_schedule(ref, live) end
  end

  if not replaces then return end
  own.waits_for = next(waits_for) and waits_for or nil
  releases.save(request.release, own)
  -- A newer release that seems to have left may only be cut off.
  for id, release in pairs(newer) do
    if not live[id] and not release.waits_for then
      release.waits_for = {}
      releases.save(id, release)
    end
  end
end

local objection = not (copy or audit.is_halted()) and missing_role()
if objection then return reply({error = {message = objection}}) end

register_group()
if is_lost and copy.audit and not meta.recorded then audit.halt(copy.audit) end
if copy then steering.restore(copy, is_lost) else steering.configure(decode(request.config)) end
if is_lost and not meta.epoch then set_meta('restoring_till', now + 3 * SECOND) end  -- for the other workers to come back
register_release()
local own, newer = releases.meet(request.release)
local replaces = not copy or releases.is_owed(request.release) or (is_lost and not next(newer))
if replaces or is_lost then publish(own, newer, replaces) end
set_meta('salt', meta.salt or (copy and copy.salt) or request.salt)
server.replicate()
set_meta('epoch', meta.epoch or request.token)
new_version()
call('SET', prefix .. 'published:' .. request.token, array(changed), 'PX', LONGEST_IN_TRANSIT)
return reply('{"changed":' .. array(changed) .. member('copy', encode(steering.copy())) .. '}')

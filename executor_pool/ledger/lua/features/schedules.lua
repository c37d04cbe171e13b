--@include admission
--@include mirror
--@include refs
-- Schedules. `schedules` holds each by its ref, as a `StoredSchedule` (see judging/schedules.py), whose `call` is opaque
-- and also holds the cron line. `schedule-tenants:<planner>/<name>` has the tenants that use a name.
--
-- The ledger cannot read cron lines. When a schedule's time comes it goes into `schedules-due`, and
-- workers submit its call together with its next time. Only the first of those submits counts.

local schedules = {}
do
  local ALL, DUE = prefix .. 'schedules', prefix .. 'schedules-due'
  local DUE_AT_ONCE = 32

  function schedules.get(ref) return decode(call('HGET', ALL, ref)) end

  function schedules.ref(schedule) return refs.of(schedule.planner, schedule.name, schedule.tenant) end

  local function tenants_key(planner, name) return 'schedule-tenants:' .. refs.of(planner, name) end

  -- A name without a tenant means the schedule that has none, or else the only tenant's. Returns its ref and any error.
  function schedules.find(ref)
    local planner, name, tenant = refs.parts(ref)
    if tenant or schedules.get(ref) then return ref end
    local only, error = refs.only_tenant(tenants_key(planner, name), 'a schedule ' .. name)
    return refs.of(planner, name, only), error
  end

  -- `command` is SADD or SREM.
  function schedules.index(command, schedule)
    if schedule.tenant then call(command, prefix .. tenants_key(schedule.planner, schedule.name), schedule.tenant) end
  end

  local function tell(command, schedule, tool)
    journal.command(command, {name = refs.of(schedule.planner, schedule.name), tenant = schedule.tenant, tool = tool})
  end

  function timers.schedule(ref)
    local schedule = schedules.get(ref)
    if not schedule then return end
    if (schedule.next_at or 0) > calendar.now() then return set_due('schedule', ref, calendar.due(schedule.next_at)) end
    call('SADD', DUE, ref)
  end

  local function store(ref, schedule)
    call('HSET', ALL, ref, encode(schedule))
    mirror.note('schedules', ref)
    call('SREM', DUE, ref)
    set_due('schedule', ref, schedule.next_at and calendar.due(schedule.next_at) or now)
  end

  -- One with the same times keeps its next occurrence, so that a restart or a deploy misses none.
  function schedules.set(schedule)
    local ref = schedules.ref(schedule)
    local before = schedules.get(ref) or NONE
    if before.version == schedule.version and before.declared == schedule.declared then return end
    schedule.since, schedule.last = calendar.now(), before.last
    if before.times == schedule.times then schedule.since, schedule.next_at = before.since, before.next_at end
    if before.declared then call('SREM', prefix .. 'schedules-of:' .. before.tool, ref) end
    if schedule.declared then call('SADD', prefix .. 'schedules-of:' .. schedule.tool, ref) end
    store(ref, schedule)
    schedules.index('SADD', schedule)
    tell('schedule', schedule, schedule.tool)
  end

  function schedules.drop(ref)
    local schedule = schedules.get(ref)
    if not schedule then return false end
    call('HDEL', ALL, ref)
    mirror.note('schedules', ref)
    call('SREM', DUE, ref)
    call('SREM', prefix .. 'schedules-of:' .. schedule.tool, ref)
    clear_due('schedule', ref)
    schedules.index('SREM', schedule)
    tell('unschedule', schedule)
    return true
  end

  -- The audit's copy lacks a `call` that holds secrets. Whatever else is kept, no occurrence may come a second time.
  mirror.define('schedules', {is_hash = true, merges = true, write = function(ref, json, _, is_outdated)
    local saved, own = decode(json), schedules.get(ref)
    if not saved then return is_outdated or schedules.drop(ref) end
    if saved.call and not is_outdated and not (own and own.declared) then
      schedules.set(decode(json))
      own = schedules.get(ref)
    end
    if own and not (saved.call or is_outdated or own.declared) and own.since ~= saved.since then return schedules.drop(ref) end
    if not own or own.times ~= saved.times or (is_outdated and (own.next_at or own.since) > (saved.next_at or 0)) then return end
    own.since, own.next_at, own.last = saved.since, saved.next_at, saved.last
    store(ref, own)
  end})

  -- Drops those of the tool that a registry declared, except for the refs in `kept`. Returns their refs.
  function schedules.drop_declared(tool, kept)
    local dropped = {}
    for _, ref in ipairs(call('SMEMBERS', prefix .. 'schedules-of:' .. tool)) do
      if not kept[ref] and schedules.drop(ref) then dropped[#dropped + 1] = ref end
    end
    return dropped
  end

  -- As a JSON list, or nil.
  function schedules.some_due()
    local refs = call('SRANDMEMBER', DUE, DUE_AT_ONCE)
    return #refs > 0 and array(call('HMGET', ALL, unpack(refs))) or nil
  end

  -- Whether no other worker has dealt with this occurrence, and the action of the one before if that is still open.
  function schedules.is_due(occurrence)
    local schedule = schedules.get(occurrence.ref)
    if not schedule or schedule.version ~= occurrence.version or schedule.next_at ~= occurrence.due_at then return false end
    local last = actions.load(schedule.last)
    return true, last and not last.ended_at and last
  end

  -- `id` is this occurrence's action, if it has one.
  function schedules.move_on(occurrence, id)
    local is_due, open = schedules.is_due(occurrence)
    if not is_due then return false end
    local schedule = schedules.get(occurrence.ref)
    schedule.next_at, schedule.last = occurrence.next_at, not open and id or schedule.last
    store(occurrence.ref, schedule)
    return true
  end

  hooks.add('occurrence', {
    arrives = function(item)
      local is_due, open = schedules.is_due(item.occurrence)
      if not is_due then return admission.refused('not_due', 'Another worker has submitted this occurrence.') end
      item.objection = open and {code = 'skipped', message = 'The occurrence before it, ' .. open.id .. ', had not ended.'} or nil
    end,
    prepares = function(item)  -- one that is submitted late has that much less time
      local late = item.occurrence.at and calendar.now() - item.occurrence.at or 0
      if item.expires_in then item.action.expires_at = now + item.expires_in - late end
    end,
    recorded = function(item) schedules.move_on(item.occurrence, item.action.id) end,
  })

  follow_ups.on('joined', function(holder, item)
    if item.occurrence then schedules.move_on(item.occurrence, holder.id) end
  end)
end

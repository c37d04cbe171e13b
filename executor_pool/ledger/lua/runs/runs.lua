--@include mirror
--@include refs
-- Runs: their rules and what they have spent, which are kept until the run is erased.
--   run:<ref>                    its record
--   run-children:<ref>           the refs of its sub-runs that do not rest (see resting.lua)
--   run-subjects:<ref>           the subjects that its record has no room for
--   run-users:<ref>              the users for whom it was opened or sent a message
--   run-about:<ref>              whom and what those of its calls were about that an erasure may no longer find
--   run-tenants:<planner>/<id>   the tenants that have a run of that id. With "\n<parent's ref>" after it,
--                                those whose run is a sub-run of that run, which has no tenant.
--
-- A run's **contents** are the keys that `runs.CONTENTS` lists, and its files. They move to the archive (see archive.lua),
-- and end when the run is closed. So whatever would widen a right by being lost belongs in the record. Each such key is a
-- hash, a set or a sorted set, and whoever changes one calls `runs.touch`. `runs.LEADS` lead an erasure to the contents.
-- While those are in the archive, the record's `away` is "<active_at of the copy> <cursor of the last event>".
--
-- A record is `rebuilt` if a torn ledger (see torn.lua) had lost it, until the run is used again.
--
-- A request names a run by `specs`: a `RunSpec` (see wire.py) for it and for each ancestor, root first.

local runs = {CONTENTS = {'run-data:', 'run-memory:'}, LEADS = {'run-users:', 'run-about:'}}
do
  local MOST_SUBJECTS, MOST_RECORDED_USERS = 64, 1000
  local COPIED_AFTER = 300 * SECOND
  local IMPLIED_AT_REST = {ref = true, planner = true, id = true, tenant = true, open = true}
  local loaded, changed
  on_begin(function() loaded, changed = {}, {} end)

  local function read(ref)
    local run = decode(call('GET', prefix .. 'run:' .. ref))
    if run and not run.ref then run.ref, run.open, run.planner, run.id, run.tenant = ref, 0, refs.parts(ref) end
    return run
  end

  function runs.get(ref)
    if loaded[ref] == nil then loaded[ref] = read(ref) or false end
    return loaded[ref] or nil
  end

  -- The run and its ancestors, nearest first.
  function runs.chain(ref)
    if not ref then return NONE end
    local chain, run = {}, runs.get(ref)
    while run and #chain < 32 do
      chain[#chain + 1] = run
      run = run.parent and runs.get(run.parent)
    end
    return chain
  end

  -- The refs of an action's run and of its ancestors, nearest first; or nil.
  function runs.refs_above(action) return action.run and {action.run, unpack(action.ancestors or NONE)} end

  function runs.save(run) changed[run.ref] = run end

  -- Notes that the run is in use, and saves it.
  function runs.touch(run)
    if run.rests and run.parent then call('SADD', prefix .. 'run-children:' .. run.parent, run.ref) end
    run.active_at, run.rests, run.leaves, changed[run.ref] = now, nil, nil, run
    if not meta.torn then run.rebuilt = nil end
  end

  -- Gives a run or an action further subjects.
  function runs.add_subjects(owner, more)
    if not more then return end
    local subjects, known = owner.subjects or {}, {}
    for _, subject in ipairs(subjects) do known[subject] = true end
    for _, subject in ipairs(more) do
      if owner.ref and #subjects >= MOST_SUBJECTS and not known[subject] then
        call('SADD', prefix .. 'run-subjects:' .. owner.ref, subject)
      elseif not known[subject] then
        subjects[#subjects + 1], known[subject], owner.subjects = subject, true, subjects
      end
    end
  end

  function runs.forget_subjects(run)
    run.subjects = nil
    call('UNLINK', prefix .. 'run-subjects:' .. run.ref)
  end

  -- What an erasure would know the call by, as JSON.
  function runs.lead_to(action, subjects)
    return encode({planner = action.planner, tenant = action.tenant, user = action.user, subjects = subjects})
  end

  -- Notes that the run's contents may hold something of this call, and so may those of its ancestors of the same tenant.
  function runs.note_call(ref, action)
    local chain = runs.chain(ref)
    for _, run in ipairs(chain) do
      if run.tenant == chain[1].tenant and (action.subjects or action.user or action.tenant ~= run.tenant) then
        call('SADD', prefix .. 'run-about:' .. run.ref, runs.lead_to(action, action.subjects))
      end
    end
  end

  -- Notes that the run holds something of this user's, for an erasure to find.
  function runs.note_user(run, user)
    if user then call('SADD', prefix .. 'run-users:' .. run.ref, user) end
  end

  -- Those users, for the record of the run's conversation; or nil.
  function runs.users(run)
    local users = call('SRANDMEMBER', prefix .. 'run-users:' .. run.ref, MOST_RECORDED_USERS)
    return users[1] and users
  end

  -- Rules only ever add up, so opening a run again cannot widen them.
  local function narrow(run, spec)
    runs.add_subjects(run, spec.subjects)
    run.read_only = run.read_only or spec.read_only
    if spec.allow then
      run.allow = run.allow or {}
      run.allow[spec.allow] = true
    end
    for kind, most in pairs(spec.budget or {}) do
      run.budget = run.budget or {}
      run.budget[kind] = math.min(most, run.budget[kind] or most)
    end
  end

  local function tenants_key(run, parent)
    return 'run-tenants:' .. refs.of(run.planner, run.id) .. (parent and '\n' .. parent or '')
  end

  -- Has the run's id lead to it, or no longer. `command` is SADD or SREM.
  function runs.index(command, run)
    if not run.tenant then return end
    call(command, prefix .. tenants_key(run), run.tenant)
    if run.parent and not select(3, refs.parts(run.parent)) then call(command, prefix .. tenants_key(run, run.parent), run.tenant) end
  end

  -- A sub-run has its parent's tenant. An id alone means the run without a tenant, or else the only tenant's.
  local function tenant_of(spec, parent)
    local inherited = parent and select(3, refs.parts(parent))
    if inherited and (spec.tenant or inherited) ~= inherited then
      return nil, {code = 'forbidden', message = 'The sub-run ' .. spec.id .. ' is for another tenant than its parent.'}
    end
    if inherited or spec.tenant then return inherited or (spec.tenant ~= '' and spec.tenant) or nil end
    if runs.get(refs.of(spec.planner, spec.id)) then return nil end
    return refs.only_tenant(tenants_key(spec, parent), 'a run ' .. spec.id)
  end

  -- The ref for each of the specs; or nil and an error.
  local function refs_of(specs)
    local found = {}
    for i, spec in ipairs(specs) do
      local tenant, error = tenant_of(spec, found[i - 1])
      if error then return nil, error end
      found[i] = refs.of(spec.planner, spec.id, tenant)
      local run = runs.get(found[i])
      if run and i > 1 and run.parent ~= found[i - 1] then
        return nil, {code = 'forbidden', message = 'The run ' .. spec.id
          .. ' already exists outside this parent. Give the sub-run an id of its own.'}
      end
    end
    return found
  end

  -- The ref of the run that the specs name, whether or not it exists; or nil and an error. It changes nothing.
  function runs.find_record(specs)
    local found, error = refs_of(specs)
    return found and found[#found], error
  end

  -- If the contents of the run or an ancestor are in the archive, asks for them and returns the error to wait on.
  local function absence(found)
    local error
    for i = #found, 1, -1 do
      local chain = runs.chain(found[i])
      for _, run in ipairs(chain) do error = run.away and runs.ask_back(run) or error end  -- in archive.lua
      if chain[1] then break end
    end
    return error
  end

  -- As `find_record`, for a request that needs the run's contents.
  function runs.find(specs)
    local found, error = refs_of(specs)
    error = error or absence(found)
    return not error and found[#found] or nil, error
  end

  local function narrow_like(run, other)
    narrow(run, {read_only = other.read_only, budget = other.budget})
    for patterns in pairs(other.allow or NONE) do narrow(run, {allow = patterns}) end
  end

  -- A tenant's run starts under the rules that were stated for its id without a tenant, so naming one widens nothing.
  local function new_run(spec, ref, parent)
    local run = {ref = ref, id = spec.id, planner = spec.planner, tenant = select(3, refs.parts(ref)), parent = parent,
      opened_at = now, open = 0, spent = {calls = 0, cost = 0, ms = 0}}
    narrow_like(run, run.tenant and runs.get(refs.of(run.planner, run.id)) or NONE)
    return run
  end

  local function open(specs, needs_contents)
    local found, error = refs_of(specs)
    error = error or needs_contents and absence(found)
    if error then return nil, error end
    local run
    for i, spec in ipairs(specs) do
      local ref, parent = found[i], found[i - 1]
      run = runs.get(ref)
      if not run then
        run = new_run(spec, ref, parent)
        loaded[ref] = run
        runs.index('SADD', run)
      end
      -- Also for a sub-run that exists: its parent may have been erased and opened again.
      if parent then call('SADD', prefix .. 'run-children:' .. parent, ref) end
      narrow(run, spec)
      runs.touch(run)
    end
    runs.note_user(run, specs[#specs].user)
    return run
  end

  -- Returns the run that the specs name, which it creates if need be; or nil and an error.
  function runs.open(specs) return open(specs, true) end

  -- The same for a request that can do without the run's contents.
  function runs.open_record(specs) return open(specs, false) end

  -- Puts the archive's record of a run in place of what Redis has, and widens no rule of either.
  -- With `has_begun_anew`, Redis's record is of a later time, in which the run was thought to be new.
  function runs.recover(run, has_begun_anew)
    local live, subjects = runs.get(run.ref), run.subjects
    run.subjects, run.open, run.spent.waiting, run.away, run.leaves = nil, 0, nil, nil, nil
    run.rests, run.rebuilt = not (live or run.closed_at) or nil, meta.torn and true or nil
    runs.add_subjects(run, subjects)
    if live then
      runs.add_subjects(run, live.subjects)
      narrow_like(run, live)
      run.open, run.spent.waiting, live.away, live.rests, live.leaves = live.open, live.spent.waiting, nil, nil, nil
    end
    if has_begun_anew then
      if live.tally or live.unseen then run.unseen = {reads = true, writes = true} end  -- two pasts do not add up
      for name, value in pairs(live) do run[name] = run[name] or value end
      for _, kind in ipairs({'calls', 'cost', 'ms'}) do run.spent[kind] = run.spent[kind] + live.spent[kind] end
      run.active_at, run.closed_at = now, run.cancelled and run.closed_at or live.closed_at
    end
    loaded[run.ref], changed[run.ref] = run, run
    runs.index('SADD', run)
    return run
  end

  -- Makes a record in place of one that is lost. Where no audit will tell of its past, the rules must assume the worst.
  function runs.rebuild(ref, parent, opened_at)
    local planner, id = refs.parts(ref)
    local run = new_run({planner = planner, id = id}, ref, parent)
    run.opened_at, run.active_at, run.rebuilt = opened_at, opened_at, meta.torn and true or nil
    if not meta.recorded then run.unseen, run.untrusted = {reads = true, writes = true, values = true}, {order = 0, at = now} end
    loaded[ref], changed[ref] = run, run
    runs.index('SADD', run)
    return run
  end

  -- Has the run of an action that the audit tells of, and its ancestors, be as the action left them. Does nothing, and
  -- returns false, if they would all rest by now.
  function runs.revive_for(action)
    local lineage, at, is_kept = runs.refs_above(action), action.ended_at or now, false
    for _, ref in ipairs(lineage) do
      local run = runs.get(ref)
      is_kept = is_kept or (run and run.active_at >= at and runs.kept_until(run) or at + config.keep_idle_run) > now
    end
    for i, ref in ipairs(is_kept and lineage or NONE) do
      local run = runs.get(ref) or runs.rebuild(ref, lineage[i + 1], action.submitted_at)
      if run.parent then call('SADD', prefix .. 'run-children:' .. run.parent, ref) end
      if (run.closed_at or now) < action.submitted_at then run.closed_at = nil end
      run.active_at, run.rests, run.leaves, run.wrote = math.max(run.active_at or 0, at), nil, nil, action.ancestors and true or run.wrote
      runs.save(run)
    end
    return is_kept
  end

  -- For a request that only reads: the chain that the run has, or would have; or nil and an error.
  -- It creates no run, unless the specs state rules, which must hold from then on.
  function runs.peek(specs)
    for _, spec in ipairs(specs) do
      if spec.allow or spec.read_only or spec.budget or spec.subjects then
        local run, error = runs.open_record(specs)
        return run and runs.chain(run.ref), error
      end
    end
    local found, error = refs_of(specs)
    if error then return nil, error end
    local chain = {unpack(runs.chain((runs.get(found[1]) or NONE).parent))}
    for i, ref in ipairs(found) do table.insert(chain, 1, runs.get(ref) or new_run(specs[i], ref, found[i - 1])) end
    return chain
  end

  function runs.count_open(ref, amount)
    for _, run in ipairs(runs.chain(ref)) do
      run.open = run.open + amount
      runs.touch(run)
    end
  end

  function runs.kept_until(run)
    return run.closed_at and run.closed_at + config.keep_closed_run or run.active_at + config.keep_idle_run
  end

  function runs.set_timer(run)
    if run.rests then return clear_due('run', run.ref) end
    set_due('run', run.ref, math.min(runs.kept_until(run), setting('archives') and run.active_at + COPIED_AFTER or math.huge))
  end

  -- For a run that was erased, and so has no contents.
  function runs.forget(run)
    if run.parent then call('SREM', prefix .. 'run-children:' .. run.parent, run.ref) end
    runs.index('SREM', run)
    call('UNLINK', prefix .. 'run:' .. run.ref, prefix .. 'run-children:' .. run.ref)
    loaded[run.ref], changed[run.ref] = false, nil
    mirror.note('run', run.ref)
  end

  -- The archive gets a run only once it is quiet. What restricts it is also saved at once, and adds to the archive's copy.
  local RESTRICTIONS = {'read_only', 'allow', 'budget', 'cancelled', 'parent', 'untrusted', 'tally', 'sums', 'unseen'}

  local function restrictions_of(run)
    local found
    for _, name in ipairs(RESTRICTIONS) do
      if run[name] then
        found = found or {opened_at = run.opened_at, active_at = run.active_at, spent = run.spent}
        found[name] = run[name]
      end
    end
    return found
  end

  local function restrict(ref, json)
    local saved, run = decode(json), runs.get(ref)
    if not run then
      saved.ref, saved.planner, saved.id, saved.tenant = ref, refs.parts(ref)
      return runs.recover(saved)
    end
    narrow_like(run, saved)
    if run.rebuilt then run.parent, run.opened_at = run.parent or saved.parent, math.min(run.opened_at, saved.opened_at) end
    run.cancelled, run.untrusted = run.cancelled or saved.cancelled, run.untrusted or saved.untrusted
    for _, kind in ipairs({'calls', 'cost', 'ms'}) do run.spent[kind] = math.max(run.spent[kind], saved.spent[kind]) end
    if meta.torn and not run.rebuilt then return runs.save(run) end  -- the audit's counts may be behind
    if run.opened_at <= saved.active_at then
      run.tally, run.sums, run.unseen = saved.tally, saved.sums, saved.unseen or run.unseen
    elseif saved.tally or saved.unseen then
      run.unseen = {reads = true, writes = true}
    end
    runs.save(run)
  end

  mirror.define('run', {merges = true, write = restrict, part = function(text)
    local found = restrictions_of(decode(text) or NONE)
    return found and encode(found)
  end})

  -- A run that rests may do so for ever, so its record leaves out what its key says.
  local function stored(run)
    if not run.rests then return run end
    local short = {}
    for name, value in pairs(run) do short[name] = not IMPLIED_AT_REST[name] and value or nil end
    return short
  end

  on_reply(function()
    for ref, run in next, changed do
      call('SET', prefix .. 'run:' .. ref, encode(stored(run)))
      runs.set_timer(run)
      if meta.recorded and restrictions_of(run) then mirror.note('run', ref) end
    end
  end)
end

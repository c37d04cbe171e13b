--@include refs
-- Runs: their rules, what they have spent, and when they are forgotten.
--   run:<ref>                    its record
--   run-children:<ref>           the refs of its sub-runs
--   run-users:<ref>              the users for whom it was opened or sent a message
--   run-tenants:<planner>/<id>   the tenants that have a run of that id. With "\n<parent's ref>" after it,
--                                those whose run is a sub-run of that run, which has no tenant.
--
-- A request names a run by `specs`: a `RunSpec` (see wire.py) for it and for each ancestor, root first.

local runs = {}
do
  local MOST_SUBJECTS, MOST_RECORDED_USERS = 64, 1000
  local loaded, changed
  on_begin(function() loaded, changed = {}, {} end)

  function runs.get(ref)
    if loaded[ref] == nil then loaded[ref] = decode(call('GET', prefix .. 'run:' .. ref)) or false end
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

  function runs.touch(run)
    run.active_at, changed[run.ref] = now, run
  end

  -- Gives a run or an action further subjects.
  function runs.add_subjects(owner, more)
    for _, subject in ipairs(more or NONE) do
      local subjects, is_new = owner.subjects or {}, true
      for _, known in ipairs(subjects) do is_new = is_new and known ~= subject end
      if is_new and #subjects < MOST_SUBJECTS then subjects[#subjects + 1], owner.subjects = subject, subjects end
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

  function runs.forget_users(ref) call('UNLINK', prefix .. 'run-users:' .. ref) end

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
  function runs.find(specs)
    local found, error = refs_of(specs)
    return found and found[#found], error
  end

  -- A tenant's run starts under the rules that were stated for its id without a tenant, so naming one widens nothing.
  local function new_run(spec, ref, parent)
    local run = {ref = ref, id = spec.id, planner = spec.planner, tenant = select(3, refs.parts(ref)), parent = parent,
      opened_at = now, open = 0, spent = {calls = 0, cost = 0, ms = 0}}
    local stated = run.tenant and runs.get(refs.of(run.planner, run.id)) or NONE
    narrow(run, {read_only = stated.read_only, budget = stated.budget})
    for patterns in pairs(stated.allow or NONE) do narrow(run, {allow = patterns}) end
    return run
  end

  -- Returns the run that the specs name, which it creates if need be; or nil and an error.
  function runs.open(specs)
    local found, error = refs_of(specs)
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
      -- Also for a sub-run that exists: its parent may have been forgotten and opened again.
      if parent then call('SADD', prefix .. 'run-children:' .. parent, ref) end
      narrow(run, spec)
      runs.touch(run)
    end
    runs.note_user(run, specs[#specs].user)
    return run
  end

  -- For a request that only reads: the chain that the run has, or would have; or nil and an error.
  -- It creates no run, unless the specs state rules, which must hold from then on.
  function runs.peek(specs)
    for _, spec in ipairs(specs) do
      if spec.allow or spec.read_only or spec.budget or spec.subjects then
        local run, error = runs.open(specs)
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

  function runs.forget(ref)
    local run = runs.get(ref) or NONE
    if run.files then set_due('files', 'run ' .. ref, now) end
    if run.parent then call('SREM', prefix .. 'run-children:' .. run.parent, ref) end
    runs.index('SREM', run)
    runs.drop_data(ref)  -- in loops.lua
    call('UNLINK', prefix .. 'run:' .. ref, prefix .. 'run-children:' .. ref)
    runs.forget_users(ref)
    loaded[ref], changed[ref] = false, nil
  end

  on_reply(function()
    for ref, run in pairs(changed) do
      call('SET', prefix .. 'run:' .. ref, encode(run))
      set_due('run', ref, runs.kept_until(run))
    end
  end)
end

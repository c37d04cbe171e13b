--@include base
-- Runs: their rules, what they have spent, and when they are forgotten.
-- A run's `ref` is "<planner>/<id>".

local runs = {}
do
  local MOST_SUBJECTS = 64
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

  function runs.ref(spec) return spec.planner .. '/' .. spec.id end

  -- A run belongs to the first tenant that it is opened for, and a sub-run to its parent's. A loop
  -- that began without one has made its keys without one.
  local function is_for_another(spec, run, tenant)
    if not (tenant and run) then return false end
    if run.tenant then return run.tenant ~= tenant end
    if spec.tenant and run.used_for and run.used_for ~= tenant then return true end
    return spec.tenant and call('EXISTS', prefix .. 'run-data:' .. run.ref) == 1
  end

  -- The error that keeps these specs from their runs, if any. They describe a run and its ancestors, root first.
  function runs.refusal(specs)
    local parent, tenant
    for _, spec in ipairs(specs) do
      local run = runs.get(runs.ref(spec))
      if is_for_another(spec, run, spec.tenant or tenant) or (tenant and spec.tenant and spec.tenant ~= tenant) then
        return {code = 'forbidden', message = 'The run ' .. spec.id
          .. " was started for another tenant. Give each tenant's runs their own ids."}
      end
      if run and parent and run.parent ~= parent then
        return {code = 'forbidden', message = 'The run ' .. spec.id
          .. ' already exists outside this parent. Give the sub-run an id of its own.'}
      end
      parent, tenant = runs.ref(spec), tenant or spec.tenant or (run and run.tenant)
    end
  end

  -- A run without a tenant remembers whose work it holds, or `true` for several, so that no other can claim it.
  function runs.note_tenant(ref, tenant)
    for _, run in ipairs(tenant and runs.chain(ref) or NONE) do
      if not run.tenant then run.used_for = (run.used_for or tenant) ~= tenant or tenant end
    end
  end

  -- Returns the run that the specs describe, or nil and an error.
  function runs.open(specs)
    local error, run = runs.refusal(specs), nil
    if error then return nil, error end
    for _, spec in ipairs(specs) do
      local ref, parent = runs.ref(spec), run
      run = runs.get(ref) or {ref = ref, id = spec.id, planner = spec.planner, parent = parent and parent.ref,
        opened_at = now, open = 0, spent = {calls = 0, cost = 0, ms = 0}}
      loaded[ref], run.tenant = run, run.tenant or spec.tenant or (parent and parent.tenant)
      -- Also for a sub-run that exists: its parent may have been forgotten and opened again.
      if parent then call('SADD', prefix .. 'run-children:' .. parent.ref, ref) end
      narrow(run, spec)
      runs.touch(run)
    end
    runs.note_tenant(run.parent, run.tenant)
    return run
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
    if (runs.get(ref) or NONE).files then set_due('files', 'run ' .. ref, now) end
    local parent = (runs.get(ref) or {}).parent
    if parent then call('SREM', prefix .. 'run-children:' .. parent, ref) end
    runs.drop_data(ref)  -- in loops.lua
    call('UNLINK', prefix .. 'run:' .. ref, prefix .. 'run-children:' .. ref)
    loaded[ref], changed[ref] = false, nil
  end

  on_reply(function()
    for ref, run in pairs(changed) do
      call('SET', prefix .. 'run:' .. ref, encode(run))
      set_due('run', ref, runs.kept_until(run))
    end
  end)
end

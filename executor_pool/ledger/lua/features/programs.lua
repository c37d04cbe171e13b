--@include awaiting
--@include inner_writes
-- Programs. A model's program is one action, and each of its calls is an inner call.
--
-- Its worker records each step before it sends the calls that follow from it. So any worker can rebuild the program,
-- by running it again over those steps. To wait, it ends its attempt and takes the hold `calls`.
--
-- `program:<id>` is a hash of the steps by their numbers, and of a `snapshot`, which only saves running them again.
-- All are opaque. It lasts until the program ends.

local programs = {}
do
  local TO_A_STEP, MEMORY_SHARE = 64, 0.7
  local ACCOUNT_BYTES, LONGEST_ARGUMENTS = 3000, 160

  function programs.key(id) return prefix .. 'program:' .. id end

  -- The program, if this lease's attempt is the one that runs it.
  function programs.under_lease(id, lease)
    local program = actions.load(id)
    return program and program.status == 'running' and program.lease == lease and program or nil
  end

  local function is_stopped(program) return not program or program.cancel or program.ended_at end

  local STOPPED = {code = 'cancelled', message = 'The program that made this call has stopped. It did not run.'}

  local function can_withdraw(action, program_id)
    local has_started = action.status == 'running' or action.deferred or action.doubt or action.writes
    return action.parent == program_id and not (action.ended_at or action.read_shared or has_started)
  end

  -- Cancels a call of the program, unless it has started or others share it. Says whether it did.
  local function withdraw(action, program_id)
    if not can_withdraw(action, program_id) then return false end
    action.cancel = {by = action.planner, reason = 'its program has stopped', at = now}
    lifecycle.finish(action, 'cancelled', {error = STOPPED})
    return true
  end

  -- For a claim, which may reach a call before `withdraw_page` has.
  function programs.withdraw_if_stopped(action) return is_stopped(actions.load(action.parent)) and withdraw(action, action.parent) end

  -- Withdraws from a page of the program's calls, newest first. Returns the page, and what to pass as `before` for the next.
  function programs.withdraw_page(id, before)
    local made, page = prefix .. 'run-actions:' .. inner.keeper(id), {}
    local ids = call('ZREVRANGEBYSCORE', made, before and '(' .. before or '+inf', '-inf', 'LIMIT', 0, TO_A_STEP)
    local last = #ids == TO_A_STEP and whole(call('ZSCORE', made, ids[#ids]) + 0) or nil
    actions.prefetch(ids)
    for _, each in ipairs(ids) do page[#page + 1] = actions.load(each) end
    for _, action in ipairs(page) do withdraw(action, id) end
    return page, last
  end

  function timers.withdraw(name)
    local id, before = string.match(name, '^(%S+) ?(%d*)$')
    local page, last = programs.withdraw_page(id, before ~= '' and before or nil)
    if last then set_due('withdraw', id .. ' ' .. last, now) end
    return #page
  end

  -- The attempt has ended to wait. `waits` is {calls, till, steps, snapshot}: see work.py.
  function programs.wait(program, outcome)
    local waits, seen = outcome.waits, {}
    program.attempts, program.interrupted, program.error, program.suspect = program.attempts - 1, true, nil, nil
    lifecycle.set_status(program, 'queued')
    local is_current = waits.steps == program.steps  -- a failover may have lost the last steps
    if is_current and waits.snapshot and not server.would_pass(MEMORY_SHARE, #waits.snapshot) then
      call('HSET', programs.key(program.id), 'snapshot', waits.snapshot)
      server.note_stored(#waits.snapshot)
    end
    actions.prefetch(waits.calls)
    for _, id in ipairs(waits.calls) do
      local action = actions.load(id)
      seen[id] = action and not action.ended_at and awaiting.standing(action) or 'moving'
    end
    -- Its own standing is made of theirs, so it must hear of each change.
    if is_current then awaiting.hold(program, seen, 'standing', waits.till) else holds.send_on(program) end
    lifecycle.set_report(program, outcome.report)
    journal.add('handed_back', program, actions.save(program))
    journal.attach_payload('report', outcome.report, program.report_at)
  end

  -- Whether an open program may yet ask for this call's output.
  function programs.needs(action) return action.of_program and not (actions.load(action.parent) or {ended_at = 0}).ended_at end

  hooks.add('parent', {objects = function(item)
    local outer = actions.load(item.action.parent) or NONE
    item.action.of_program = outer.program
    return outer.program and is_stopped(outer) and STOPPED
  end})

  follow_ups.on('accepted', function(action) action.program = (catalog.rules(action.tool) or NONE).program end)

  -- A call with its masked arguments, or with its id if those are long. Decoding them would round their numbers.
  local function call_in_words(action)
    local input = action.input and (actions.payload(action, 'shown_input') or action.input) or ''
    local blanked = string.gsub(string.gsub(input, '\\.', '__'), '"[^"]*"', function(text) return string.rep('_', #text) end)
    local from, to = string.match(blanked, '^{_+:()%b{}()')
    local fits = from and to - from <= LONGEST_ARGUMENTS and string.find(input, '^{"arguments":')
    return action.tool .. '(' .. (fits and string.sub(input, from, to - 1) or 'the call ' .. action.id) .. ')'
  end

  -- Which writes happened, for a program whose worker could not tell it. Its record lists only its first writes.
  local function account_of(program)
    local happened, in_doubt, room, has_more = {}, {}, ACCOUNT_BYTES, program.more_writes
    actions.prefetch(program.writes)
    for _, id in ipairs(program.writes) do
      local write = actions.load(id)
      local may_happen = write and (write.status == 'unknown' or write.doubt or write.partial
        or not (write.ended_at or can_withdraw(write, program.id)))
      local list = write and write.status == 'succeeded' and happened or may_happen and in_doubt
      if list then
        local words = call_in_words(write)
        room = room - #words - 1
        if room >= 0 then list[#list + 1] = words else has_more = true end
      end
    end
    local function line(heading, calls) return #calls > 0 and '\n' .. heading .. table.concat(calls, ' ') or '' end
    return line('These writes happened. Do not repeat them: ', happened)
      .. line('These may have happened, or may yet. Do not repeat them: ', in_doubt)
      .. (has_more and '\nIt made later writes too, which may have happened. Check before you repeat any.' or '')
  end

  -- The failures in whose message the worker has told of the writes.
  local function has_account(error) return string.find(error.code, '^program_') or error.code == 'outcome_unknown' or error.code == 'pool_full' end

  follow_ups.on('ended', function(program)
    if program.program and program.writes and program.error and not has_account(program.error) then
      inner_writes.add_to_error(program, account_of(program))
    end
    if not program.steps then return end
    call('UNLINK', programs.key(program.id))
    if program.status ~= 'succeeded' then set_due('withdraw', program.id, now) end
  end)
end

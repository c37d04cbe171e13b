--@include lifecycle
--@include jobs
-- Calls that are finished from outside. Such an action is `running`, and holds no slot and no lease.
--
-- A completion that comes during an attempt is a payload.

local deferred = {}
do
  local function give_up(action, status, error)
    lifecycle.finish(action, action.effect == 'write' and 'unknown' or status, {error = error})
    if action.status == 'unknown' then follow_ups.announce('in_doubt', action) end
  end

  local function time_out(action)
    give_up(action, 'failed', {code = 'timeout', message = 'The work that the call had started was not completed in time.'})
  end

  -- Without a checkpoint a tool cannot tell a poll from its first call, and a write would start its job again.
  -- A job that an inner call has started is safe, since each poll joins that call.
  local function end_if_it_cannot_poll(action)
    if not action.deferred.poll or action.effect ~= 'write' or action.writes then return false end
    if (actions.payload(action, 'checkpoint') or 'null') ~= 'null' then return false end
    give_up(action, 'unknown', {code = 'no_checkpoint', message = 'The tool asked to be polled and saved no checkpoint, so a poll '
      .. "would start its job again. It must save the job's id with ctx.save_checkpoint."})
    return true
  end

  -- Has the tool called again, with its checkpoint.
  local function call_again(action)
    if end_if_it_cannot_poll(action) then return end
    holds.lift(action)
    lifecycle.set_status(action, 'queued')
    holds.release(action)
  end

  local function unlist(action) lifecycle.unlist('deferred', action) end
  holds.define('deferred', {deadline = true, due = time_out, lifted = unlist})
  holds.define('poll', {due = call_again, lifted = unlist})

  -- For one that still waits for its poll to get a slot.
  function timers.overdue(id)
    local action = actions.load(id)
    if action and action.deferred and not (action.ended_at or action.lease) then time_out(action) end
  end

  function deferred.abandon(action) give_up(action, 'cancelled', lifecycle.cancellation(action)) end

  -- Ends a deferred action that is between attempts, or has its tool stop the provider's job.
  function deferred.cancel(action)
    if not action.deferred.cancellable then return deferred.abandon(action) end
    if action.hold then call_again(action) end
    if not action.ended_at then journal.add('cancel_requested', action, actions.save(action)) end
  end

  -- For an action that has not ended. `completion` is {output} or {error}, and `token`, which tells a request that is sent again.
  function deferred.complete(action, completion)
    local status = completion.error and 'failed' or 'succeeded'
    action.completed, action.lease = completion.token, nil
    actions.set_payload(action, 'completion', nil)
    action.doubt = nil
    lifecycle.finish(action, status, completion)
  end

  -- The attempt has ended, and the work goes on. `asked` is {timeout, poll, cancellable, digest}, if the tool said so.
  function deferred.defer(action, asked, outcome)
    local was_told, is_first = action.deferred and action.cancel and action.cancel.told, not action.deferred
    if asked then
      action.deferred = {till = is_first and now + asked.timeout or action.deferred.till, poll = asked.poll,
        cancellable = asked.cancellable, digest = asked.digest or (action.deferred or NONE).digest}
    end
    local till, poll = action.deferred.till, action.deferred.poll
    action.lease, action.doubt = nil, action.effect ~= 'read' or nil
    lifecycle.set_report(action, outcome.report)
    local early = asked and asked.digest and jobs.file(action, asked.digest, math.max(0, till - now))
    if early then return deferred.complete(action, early) end
    if was_told then return deferred.abandon(action) end
    if till <= now then return time_out(action) end
    if end_if_it_cannot_poll(action) then return end
    local poll_at = poll and now + math.max(poll, outcome.delay or 0)
    if poll_at and poll_at < till then holds.place(action, 'poll', poll_at) else holds.place(action, 'deferred', till) end
    if is_first and (poll or action.deferred.cancellable) then set_due('overdue', action.id, till) end
    lifecycle.list('deferred', action)
    journal.add('deferred', action, actions.save(action))
    journal.attach_payload('report', outcome.report, action.report_at)
    if action.cancel then deferred.cancel(action) end
  end

  follow_ups.on('ended', function(action)
    if not action.deferred then return end
    clear_due('overdue', action.id)
    if action.deferred.digest then jobs.outlast(action, action.deferred.digest) end
  end)
end

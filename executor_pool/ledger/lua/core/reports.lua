--@include leases
--@include review
-- Takes a batch of reports from a worker. `work.py` declares them.
--
-- A report counts only under the lease of the action's latest attempt, so one that is sent again, or
-- comes from a worker that was given up, cannot overwrite a newer attempt.

local reports = {}
do
  local function note(action, report)
    if report.checkpoint then actions.set_payload(action, 'checkpoint', report.checkpoint) end
    if report.late_start then gates.recount(action, now + tonumber(report.late_start)) end
    if report.progress then
      actions.set_payload(action, 'progress', report.progress)
      results.send_progress(action, report.progress)
      if action.followed then follow_ups.announce('progressed', action) end
    end
    actions.save(action)
  end

  -- False for a large output that Redis has no room for yet.
  local function take(report, may_put_off)
    local action = actions.load(report.id)
    if action and report.review then review.apply(action, report.review) end
    if action and report.gone and action.ended_at and action.lease then leases.release(action.id, action.lease, action, true) end
    if not report.lease then return true end
    -- The worker then holds on to the outcome through a failover, and gives it to the new master.
    if action and (report.kind or report.checkpoint) and action.effect ~= 'read' then server.replicate() end
    if action and action.lease == report.lease then
      if report.output and not health.takes_output(action, #report.output, may_put_off) then return false end
      past.note_report(action, report)
      if action.status == 'running' then
        if report.misjudged then review.void(action) end
        if report.kind then outcomes.apply(action, report) else note(action, report) end
      elseif action.ended_at and report.kind then
        outcomes.apply_late(action, report)
      end
    end
    if report.kind and not report.lingering then leases.release(report.id, report.lease, action, true) end
    return true
  end

  -- Returns the positions, from 0, of the reports that must be sent again later.
  function reports.take(list, may_put_off)
    local ids, put_off = {}, {}
    for i, report in ipairs(list) do
      ids[i] = report.id
      for name, number in next, report.apart or NONE do report[name] = request.texts[number] end
    end
    actions.prefetch(ids)
    for i, report in ipairs(list) do
      if not take(report, may_put_off) then put_off[#put_off + 1] = i - 1 end
    end
    windows.seal()
    return put_off
  end
end

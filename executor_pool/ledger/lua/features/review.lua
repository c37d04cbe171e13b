--@include approval
--@include fallback
-- The wait for a worker to judge a call again, because a deploy has changed the tool's terms: its
-- schema, key, limits, cost or approval rule. The ledger cannot read arguments, so it cannot judge.

local review = {}
do
  holds.define('review', {due = holds.release})

  -- The catalog's terms decide. The worker's own, and those of any live release, may still ask for an approval.
  function review.is_needed(action, rules, served_as)
    if action.internal or action.deferred then return false end
    local others = releases.demands(lanes.tool_of(action)).terms
    return (rules.terms and rules.terms ~= action.terms) or (others and others ~= action.other_terms)
      or (served_as.terms and served_as.terms ~= action.terms and served_as.terms ~= action.reviewed_for)
  end

  function review.begin(action, lease_ms)
    holds.place(action, 'review', now + lease_ms)
    actions.save(action)
  end

  -- With `revision`, the digests are other schemas' spellings, which under that one stand for other calls.
  local function key_conflict(action, digests, revision)
    for _, digest in ipairs(digests or NONE) do
      local holder = digest ~= action.tool_key and keys.holder(digest)
      if holder and holder ~= action and holder.id ~= action.replay_of and (not revision or keys.may_be_respelled(holder, revision)) then
        return {code = 'key_conflict', message = "The tool's key for these arguments now belongs to another call ("
          .. holder.status .. ').'}
      end
    end
  end

  local function is_among(digest, digests)
    for _, each in ipairs(digests or NONE) do
      if each == digest then return true end
    end
  end

  local function move_key(action, digest)
    if digest == action.tool_key or not (digest or action.cached) then return end
    keys.pass_on(action, keys.lender(action))
    action.tool_key, action.cached = digest, nil
    if digest then keys.hold(digest, action) end
  end

  local function reprice(action, cost)
    if action.first_started_at or cost == action.cost then return nil end
    local before = action.cost
    budgets.charge(action, -1, -(before or 0), 0)
    action.cost = cost
    local error = budgets.reserve(action)
    if error then  -- ending it gives back what it had
      action.cost = before
      budgets.charge(action, 1, before or 0, 0)
    end
    return error
  end

  -- Gives a waiting action the key, cost and limits in `verdict`, a `Review` (see review.py).
  -- Returns the error that stands against that, with nothing changed.
  function review.adopt(action, verdict)
    if action.via then
      local error = verdict.changed and key_conflict(action, verdict.other_keys, verdict.revision) or fallback.adopt(action, action.via, verdict)
      if error then return error end
    else
      local digest, before = (verdict.tool_keys or NONE)[1], action.tool_key
      local error = digest ~= before and (key_conflict(action, verdict.tool_keys) or key_conflict(action, verdict.other_keys, verdict.revision))
        or reprice(action, verdict.cost)
      if error then return error end
      move_key(action, digest)
      -- An approver's change has given it another key, so it no longer borrows the old one.
      if verdict.changed and digest and not (is_among(before, verdict.tool_keys) or is_among(before, verdict.other_keys)) then
        action.key_from = nil
      end
    end
    action.terms, action.reviewed_for, action.other_terms = verdict.terms, verdict.reviewed_for, verdict.other_terms
    action.uses, action.lane, action.circuit = verdict.uses, verdict.lane, verdict.circuit
    if verdict.input then lifecycle.set_input(action, verdict) end
    follow_ups.announce('accepted', action)
  end

  function review.apply(action, verdict)
    if not (action.hold and action.hold.reason == 'review' and lanes.tool_of(action) == verdict.tool) then return end
    local error = verdict.error or review.adopt(action, verdict)
    if error then return lifecycle.refuse(action, error) end
    holds.lift(action)
    if verdict.needs_approval and (not approval.covers_rule(action) or verdict.reads_more) then
      approval.ask(action)
      journal.add('held', action, actions.save(action))
      lifecycle.journal_input(verdict)
      return follow_ups.announce('awaits_approval', action)
    end
    holds.release(action)
  end
end

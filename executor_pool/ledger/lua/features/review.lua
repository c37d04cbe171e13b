--@include approval
--@include fallback
--@include rulings
--@include unjudged
-- The wait for a worker to judge a call. The ledger cannot read arguments, so it cannot judge.
--
-- A call is judged again when it is about to start, if a deploy has changed the tool's terms: its schema, key, limits,
-- cost or approval rule. So it is if the policy's rules have changed. Where only the tool's code can tell a call's values,
-- a worker also judges it first: see unjudged.lua.
-- `action.reviews.round` counts the verdicts, so that none is taken twice or late. Once a verdict is `overdue`, workers
-- say when they are `trying` the call. Only such a try counts among its `faults` if it brings no verdict, since a
-- validator that kills its worker takes the verdicts of other calls with it.

local review = {}
do
  local NO_VERDICT = {code = 'retries_exhausted', message = "The tool's check of its arguments hung, or its worker was lost, at each try."}

  holds.define('review', {
    lifted = function(action, hold)
      if hold.queue then unjudged.leave_queue(action, hold) end
    end,
    due = function(action)
      local reviews = action.reviews or {round = 0}
      action.reviews, reviews.overdue = reviews, 1
      if reviews.trying then
        reviews.trying, reviews.faults = nil, (reviews.faults or 0) + 1
        local rules = catalog.rules(lanes.tool_of(action))
        if rules and reviews.faults >= rules.max_attempts then return lifecycle.refuse(action, NO_VERDICT) end
      end
      if action.unjudged then unjudged.enqueue(action) else holds.send_on(action) end
      actions.save(action)
    end,
  })

  -- The catalog's terms decide. The worker's own, and those of any live release, may still ask for an approval.
  function review.is_needed(action, rules, served_as)
    if action.internal or action.deferred then return false end
    if action.unjudged or rulings.is_behind(action, action.ruled) then return true end
    local others = releases.demands(lanes.tool_of(action)).terms
    return (rules.terms and rules.terms ~= action.terms) or (others and others ~= action.other_terms)
      or (served_as.terms and served_as.terms ~= action.terms and served_as.terms ~= action.reviewed_for)
  end

  -- Has the call judged again before its next attempt.
  function review.void(action)
    action.terms, action.reviewed_for, action.ruled = nil, nil, nil
    if action.judged then action.judged.also = nil end
  end

  -- `queue` is the one that waits for this verdict, if any does.
  function review.begin(action, lease_ms, queue)
    holds.place(action, 'review', now + lease_ms)
    action.hold.queue = queue or nil
    actions.save(action)
  end

  -- With `revision`, the digests are other schemas' spellings, which under that one stand for other calls.
  local function key_conflict(action, digests, revision)
    for _, digest in ipairs(digests or NONE) do
      local holder = digest ~= action.tool_key and keys.holder(digest)
      local may_lend = holder and holder.id == action.replay_of and holder.status ~= 'succeeded'
      if holder and holder ~= action and not may_lend and (not revision or keys.may_be_respelled(holder, revision)) then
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

  local function take_terms(action, verdict)
    action.terms, action.reviewed_for, action.other_terms = verdict.terms, verdict.reviewed_for, verdict.other_terms
    action.uses, action.lane, action.circuit = verdict.uses, verdict.lane, verdict.circuit
    if verdict.subjects then runs.add_subjects(action, verdict.subjects) end
    if verdict.input then lifecycle.set_input(action, verdict) end
    inner.borrow_anew(action)
    follow_ups.announce('accepted', action)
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
      local lender = digest ~= before and keys.holder(digest)
      local is_same_key = is_among(before, verdict.tool_keys) or is_among(before, verdict.other_keys)
      -- A borrowed key keeps its lender's spelling, or the lender would be left with a second key that nothing frees.
      if verdict.changed and is_same_key and action.key_from and not lender then digest = before end
      move_key(action, digest)
      -- An approver's change has given it another key, so it no longer borrows the old one.
      if verdict.changed and digest and not is_same_key then action.key_from = nil end
      if lender and lender ~= action then action.key_from = lender.id end  -- a replay has come back to its original's key
    end
    take_terms(action, verdict)
  end

  -- Has the call judged again after a while, if the verdict says that this worker could not judge it. Says whether it does.
  local function put_off(action, verdict, rules)
    if verdict.crashed then action.reviews.faults = (action.reviews.faults or 0) + 1 else action.reviews.faults = nil end
    -- Mid-deploy, a worker with the schema that the call was checked against may be up.
    local is_others = verdict.refused_by and verdict.refused_by ~= action.revision and catalog.is_served(verdict.tool, action.revision)
    local is_outdated = not verdict.error and rulings.is_behind(action, (verdict.rules or NONE).version)
    if not (is_others or is_outdated or (verdict.crashed and action.reviews.faults < rules.max_attempts)) then return false end
    review.begin(action, verdict.crashed or 250)
    return true
  end

  -- An approval was given for the secret defaults of that time.
  local function take_seal(action, verdict)
    local unseen = (verdict.judged or NONE).unseen
    if unseen and action.judged and unseen ~= action.judged.unseen then action.granted, verdict.reads_more = nil, true end
    action.judged = verdict.judged
  end

  function review.apply(action, verdict)
    local reviews, rules = action.reviews or {round = 0}, catalog.rules(verdict.tool)
    local is_awaited = action.hold and action.hold.reason == 'review' and lanes.tool_of(action) == verdict.tool
    if not (is_awaited and rules and reviews.round == verdict.round) then return end
    action.reviews, reviews.trying = reviews, verdict.trying and 1 or nil
    if verdict.trying ~= nil then return actions.save(action) end
    reviews.round, reviews.overdue = reviews.round + 1, nil
    if put_off(action, verdict, rules) then return end
    if action.unjudged and not verdict.error then
      if not unjudged.admit(action, verdict) then return end
      take_terms(action, verdict)
    else
      local error = verdict.error or review.adopt(action, verdict)
      if error then return lifecycle.refuse(action, error) end
    end
    take_seal(action, verdict)
    local denial = rulings.apply(action, verdict.rules)
    if denial then return lifecycle.refuse(action, denial) end
    holds.lift(action)
    local needs_approval = verdict.needs_approval and (not approval.covers_rule(action) or verdict.reads_more)
    if needs_approval then approval.ask(action) end
    if needs_approval or rulings.ask(action) then
      journal.add('held', action, actions.save(action))
      lifecycle.journal_input(verdict)
      return follow_ups.announce('awaits_approval', action)
    end
    holds.send_on(action)
    local record = actions.save(action)
    if not (verdict.judged or verdict.input or action.rulings) then return end
    journal.add('judged', action, record)
    lifecycle.journal_input(verdict)
  end

  -- An approver's arguments are judged at once, so that the call has their key while it waits for anything else.
  follow_ups.on('approved', function(action)
    if action.terms or not (action.judged and action.changed) then return end
    if not action.hold then lanes.remove(action) end
    unjudged.enqueue(action)
    actions.save(action)
  end)
end

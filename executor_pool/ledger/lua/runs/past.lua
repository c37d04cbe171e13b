--@include inner_writes
-- A run's past, which rules ask about: what it was told and given, whether it has read a stranger's text, and what its
-- calls add up to. A run and its sub-runs have one past. Its owner is the topmost of them that has their tenant.
--
-- `run-seen:<ref>` leads from the digest of a value or word (see judging/digests.py) to its sources, each after a space:
--   @        a user said it               <tool>   that tool returned it
--   ~        the model put it in store    !<tool>  that tool returned it, and a stranger could have written it
-- Its field `said` has the digests of the latest words in their order, to find phrases in.
--
-- The rest is in the runs' records:
--   untrusted   {order, at, tool}: calls after the one of that `order` may follow a stranger's text. It is on each ancestor too.
--   tally       by tool, {calls that succeeded, calls that began and may take effect}
--   sums        by total, {its sum as text, how many of the calls that began are in it, calls whose amount is unknown}
--   unseen      {reads, writes, values}: what went by while no past was kept, or was too much to keep
--   seen        how many digests it has
--   shared      of a root: {id, run} for each open call of another run that it has joined
--
-- Only `untrusted` and `unseen` are kept while nothing asks about the past, and they cost no command.

local past = {}
do
  local DIGEST, TO_A_COMMAND, MOST_SAID_CHARS = 12, 2000, 96000
  local MOST_SEEN, MOST_TOOLS, MOST_SHARED, DEEPEST, SETTLE_AFTER = 500000, 256, 64, 9, 60 * SECOND
  local find, sub = string.find, string.sub
  local reported
  on_begin(function() reported = nil end)

  function past.owner_of(ref)
    local owner = ref and runs.get(ref)
    for _, run in ipairs(owner and owner.parent and runs.chain(ref) or NONE) do
      if run.tenant == owner.tenant then owner = run end
    end
    return owner
  end

  table.insert(runs.CONTENTS, 'run-seen:')
  local function key_of(ref) return prefix .. 'run-seen:' .. ref end

  local function note_unseen(owner, what)
    if (owner.unseen or NONE)[what] then return end
    owner.unseen = owner.unseen or {}
    owner.unseen[what] = true
    runs.touch(owner)
  end

  -- Values ---------------------------------------------------------------------------------------------------------

  local function cut(text)
    local digests = {}
    for at = 1, #text, DIGEST do digests[#digests + 1] = sub(text, at, at + DIGEST - 1) end
    return digests
  end

  -- Gives digests new sources. `change(sources, at)` gets a page of the old ones, and returns the new for one of them.
  local function update(owner, text, change)
    if owner.away then return note_unseen(owner, 'values') end
    local key, all, added = key_of(owner.ref), cut(text), 0
    for from = 1, #all, TO_A_COMMAND do
      local sources, fields = call('HMGET', key, unpack(all, from, math.min(#all, from + TO_A_COMMAND - 1))), {}
      for at = 1, #sources do
        put(fields, all[from + at - 1], change(sources, at))
      end
      if fields[1] then added = added + call('HSET', key, unpack(fields)) end
    end
    owner.seen = (owner.seen or 0) + added
    runs.touch(owner)
    server.note_stored(64 * added)
  end

  local function has_sign(sources, sign) return sources and find(sources, sign, 1, true) end
  local function has_tool(sources, tool) return sources and find(sources .. ' ', ' ' .. tool .. ' ', 1, true) end
  local function trusted_tool(sources) return sources and string.match(sources, ' ([^ @~!][^ ]*)') end

  -- A value that the model has put in store stays the model's, whichever tool gives it back.
  local function note_returned(owner, text, source)
    if (owner.seen or 0) > MOST_SEEN then return note_unseen(owner, 'values') end
    local first_source = ' ' .. source
    update(owner, text, function(sources, at)
      local old = sources[at]
      if not old then return first_source end
      return old ~= first_source and not has_tool(old, source) and not has_sign(old, '~') and old .. first_source
    end)
  end

  -- `text` is as `Digests.given` makes it.
  function past.note_given(ref, text)
    local owner = text and text ~= ' ' and past.owner_of(ref)
    if not owner or (owner.seen or 0) > MOST_SEEN then return end
    local lower, pairs_text = string.match(text, '^(%x*) (%x*)')
    local singles = #lower / DIGEST
    update(owner, lower .. pairs_text, function(sources, at)
      local old, twin = sources[at], at > singles and sources[(at - singles) % 2 == 1 and at + 1 or at - 1]
      local is_known = (old and find(old, ' [^!]')) or (twin and find(twin, ' [^!~]'))
      return not is_known and (old or '') .. ' ~'
    end)
  end

  local function has_phrase(owner, words)
    local said, at = call('HGET', key_of(owner.ref), 'said') or '', 0
    repeat at = find(said, words, at + 1, true) until not at or at % DIGEST == 1
    return at
  end

  -- Whether a value is "said", "trusted", or "returned" by the tool; and what `past.origin` takes.
  -- `sought` is as `Digests.sought` makes it.
  function past.has(owner, kind, sought, tool)
    local found = sought == '' and NONE or call('HMGET', key_of(owner.ref), sub(sought, 1, DIGEST), sub(sought, DIGEST + 1, 2 * DIGEST))
    local sources = found[1]
    local is_said = has_sign(found[2], '@') and (#sought == 2 * DIGEST or has_phrase(owner, sub(sought, DIGEST + 1)))
    if kind == 'returned' then return has_tool(sources, tool) or has_tool(sources, '!' .. tool), sources, is_said end
    return is_said or (kind == 'trusted' and trusted_tool(sources)), sources, is_said
  end

  -- Where a value came from, as in an `Origin` (see record_parts.py).
  function past.origin(sources, is_said)
    return {said = is_said and true or nil, trusted = trusted_tool(sources) or nil,
      untrusted = sources and string.match(sources, ' !(%S+)') or nil, stored = has_sign(sources, '~') and true or nil}
  end

  -- Strangers' text ------------------------------------------------------------------------------------------------

  local function mark(ref, tool)
    for _, run in ipairs(runs.chain(ref)) do
      if not run.untrusted then
        run.untrusted = {order = (meta.order or 0) + 0, at = now, tool = tool}
        runs.touch(run)
      end
    end
  end

  -- The tool through which a stranger's text can be in the action's output, if any.
  local function stranger_in(action)
    local tool = action.via or action.tool
    local rules = catalog.rules(tool) or NONE
    local is_unjudged_completion = action.completed and not rules.webhook
    return action.untrusted or (rules.untrusted or is_unjudged_completion) and tool or nil
  end

  -- A stranger's text has reached the call's run, and the calls that it is part of.
  local function pass_on(action, tool)
    mark(action.run, tool)
    local outer = actions.load(action.parent)
    for _ = 1, DEEPEST do
      if not outer or outer.ended_at or outer.untrusted then return end
      outer.untrusted = tool
      actions.save(outer)
      outer = actions.load(outer.parent)
    end
  end

  -- The mark that bears on the call. What the model wrote before it could read the stranger's text is not in doubt.
  function past.mark_on(action)
    for _, run in ipairs(runs.chain(action.run)) do
      -- The order starts again in a Redis that was emptied.
      local since = run.untrusted
      if since and not (action.order and action.order <= since.order and action.submitted_at <= since.at) then return since end
    end
  end

  -- `heard` is a `Heard` (see wire.py). Returns the reply that asks for its words under the pool's salt, if they are not.
  function past.question_about(heard)
    return heard and policy.reads_past() and setting('salt') and heard.salt ~= setting('salt') and {salt = setting('salt')} or nil
  end

  function past.hear(ref, heard)
    if heard.files then mark(ref) end
    local owner = heard.words and policy.reads_past() and past.owner_of(ref)
    if not owner then return end
    update(owner, heard.words, function(sources, at)
      return not has_sign(sources[at], '@') and string.gsub(sources[at] or '', ' ~', '') .. ' @'
    end)
    if owner.away then return end
    local said, message = call('HGET', key_of(owner.ref), 'said') or '', string.rep('.', DIGEST) .. heard.words
    if sub(said, -#message) ~= message then call('HSET', key_of(owner.ref), 'said', sub(said .. message, -MOST_SAID_CHARS)) end
  end

  -- Counts ---------------------------------------------------------------------------------------------------------

  local function add_calls(owner, tool, succeeded, began)
    if succeeded == 0 and began == 0 then return end
    owner.tally = owner.tally or {}
    local tally = owner.tally[tool]
    if not tally then
      local tools = 0
      for _ in pairs(owner.tally) do tools = tools + 1 end
      if tools >= MOST_TOOLS then return note_unseen(owner, 'writes') end
      tally = {0, 0}
      owner.tally[tool] = tally
    end
    tally[1], tally[2] = math.max(0, tally[1] + succeeded), math.max(0, tally[2] + began)
  end

  local function add_amounts(owner, amounts, times, began)
    for name, text in pairs((times ~= 0 or began ~= 0) and amounts or NONE) do
      owner.sums = owner.sums or {}
      local sum, amount = owner.sums[name] or {'0', 0, 0}, tonumber(text)
      if times ~= 0 then sum[1] = format('%.0f', math.max(0, sum[1] + times * math.max(0, amount))) end
      owner.sums[name], sum[2], sum[3] = sum, sum[2] + began, sum[3] + (amount < 0 and times or 0)
    end
  end

  -- `action.counted` says what the past has of the call: {its amounts, that it began, that it succeeded}.
  local COUNTS = {[''] = {0, 0, 0}, a = {1, 0, 0}, b = {1, 1, 0}, s = {1, 1, 1}}

  local function recount(action, counted, amounts)
    local owner, old, new, old_amounts = past.owner_of(action.run), COUNTS[action.counted or ''], COUNTS[counted], action.amounts
    local old_via = action.via_counted and old or COUNTS['']
    action.counted, action.amounts = counted, amounts
    action.via_counted = action.via_counted or (action.via and action.status == 'running') or nil
    -- A run that was erased and opened again never counted it.
    if not owner or (action.submitted_at or now) < owner.opened_at then return end
    if amounts == old_amounts then
      add_amounts(owner, amounts, new[1] - old[1], new[2] - old[2])
    else
      add_amounts(owner, old_amounts, -old[1], -old[2])
      add_amounts(owner, amounts, new[1], new[2])
    end
    add_calls(owner, action.tool, new[3] - old[3], new[2] - old[2])
    if action.via_counted then add_calls(owner, action.via, new[3] - old_via[3], new[2] - old_via[2]) end
    runs.touch(owner)
  end

  -- What the call would add to its run's totals. A second try at a call that is safe to repeat adds nothing to the
  -- first, whose doubt keeps it counted for good. An `unknown` one may yet be settled, and taken off.
  function past.uncounted(action, amounts)
    local earlier = amounts and action.run and (keys.lender(action) or actions.load(action.replay_of))
    if not (earlier and earlier.doubt and earlier.amounts) or earlier.status == 'unknown' or earlier.via then return amounts end
    local owner, rest = past.owner_of(action.run), {}
    local is_same_effect = action.idempotency_key == (earlier.idempotency_key or earlier.id) and not action.changed
      and earlier.effect == 'idempotent' and (catalog.rules(action.tool) or NONE).effect == 'idempotent'
    if not (is_same_effect and owner and owner == past.owner_of(earlier.run) and earlier.submitted_at >= owner.opened_at) then return amounts end
    for name, amount in pairs(amounts) do rest[name] = earlier.amounts[name] and math.min(0, amount) or amount end
    return rest
  end

  -- Has the run's totals count these amounts for an open call, in place of any earlier ones. It must be saved afterwards.
  function past.set_amounts(action, amounts)
    if not (action.run and (amounts or action.amounts)) then return end
    local texts = amounts and {}  -- cjson would round them
    for name, amount in pairs(amounts or NONE) do texts[name] = format('%.0f', amount) end
    recount(action, action.counted or 'a', texts)
  end

  -- The least and the most that `called(tool)` can be, in millionths.
  function past.called(owner, tool)
    local count, unseen = ((owner.tally or NONE)[tool] or {0})[1] * 1e6, owner.unseen or NONE
    local is_read = (catalog.rules(tool) or NONE).effect == 'read'
    return count, (unseen.writes or (is_read and unseen.reads)) and math.huge or count
  end

  -- The same for a total, if the action's amounts were these.
  function past.total(owner, name, action, amounts)
    local tool, stored = string.match(name, '^%S+'), (owner.sums or NONE)[name] or {0, 0, 0}
    local old, new = tonumber((action.amounts or NONE)[name] or 0), (amounts or NONE)[name] or 0
    local sum = stored[1] - math.max(0, old) + math.max(0, new)
    local is_own_missing = action.counted == 'b' and (action.tool == tool or action.via == tool) and not (action.amounts or NONE)[name]
    local missing = ((owner.tally or NONE)[tool] or {0, 0})[2] - stored[2] - (is_own_missing and 1 or 0)
    local is_whole = new >= 0 and stored[3] <= (old < 0 and 1 or 0) and missing <= 0 and select(2, past.called(owner, tool)) < math.huge
    return sum, is_whole and sum or math.huge
  end

  -- Calls ----------------------------------------------------------------------------------------------------------

  -- An attempt is claimed. Where the record has `counted`, its worker reports what the tool returned.
  function past.note_start(action)
    if action.internal then return end
    if policy.reads_past() then
      if action.run and (action.effect ~= 'read' or action.via) then return recount(action, 'b', action.amounts) end
      action.counted = action.counted or (action.run or action.tool_key) and 'a' or nil  -- a read counts when it ends
      return
    end
    local owner = past.owner_of(action.run)
    if owner then note_unseen(owner, action.effect == 'read' and 'reads' or 'writes') end
  end

  -- An attempt has reported, so whoever waits for it may now read what it has written. It is saved afterwards.
  function past.note_report(action, report)
    if not (action.run or action.parent or action.shares or report.seen) then return end
    for _, id in ipairs(action.shares or NONE) do
      action.untrusted = action.untrusted or stranger_in(actions.load(id) or {untrusted = action.tool})
    end
    local stranger = report.kind ~= 'unstarted' and report.kind ~= 'invalid' and stranger_in(action)
    if stranger then pass_on(action, stranger) end
    if not report.seen then return end
    reported = reported or {}
    reported[action.id] = report.seen
    past.note_given(action.run, report.seen.given)
    if stranger then past.note_given(action.run, report.seen.remembered) end
  end

  -- `returned` is a `Returned` (see work.py), if a worker has seen the output.
  local function note_output(owner, action, returned)
    if not returned or returned.has_more then note_unseen(owner, 'values') end
    if not returned then return end
    note_returned(owner, returned.values, ((returned.of_file or stranger_in(action)) and '!' or '') .. (action.via or action.tool))
  end

  local function note_end(action)
    local stranger = (action.run or action.parent) and action.first_started_at and stranger_in(action)
    if stranger then pass_on(action, stranger) end
    if not action.counted then return end
    local stands = keys.may_have_taken_effect(action)
    recount(action, action.status == 'succeeded' and 's' or stands and 'b' or '', action.amounts)
  end

  follow_ups.on('reassessed', note_end)
  follow_ups.on('ended', function(action)
    note_end(action)
    if action.counted ~= 's' or action.erasure then return end
    local returned, owner = ((reported or NONE)[action.id] or NONE).returned, past.owner_of(action.run)
    -- For other runs that join it.
    if returned and (action.tool_key or action.joined) then actions.set_payload(action, 'returned', encode(returned)) end
    if owner then note_output(owner, action, returned) end
  end)

  -- Another run's call, which has ended, becomes a part of this run's past.
  local function adopt(ref, holder)
    local owner, stranger = past.owner_of(ref), holder.first_started_at and stranger_in(holder)
    if stranger then mark(ref, stranger) end
    if not (owner and holder.status == 'succeeded') then return end
    add_calls(owner, holder.via or holder.tool, 1, 0)
    note_output(owner, holder, decode(actions.payload(holder, 'returned')))
    runs.touch(owner)
  end

  local function root_of(ref)
    local chain = runs.chain(ref)
    return chain[#chain]
  end

  -- Adopts the joined calls that have ended since. So the end of a call costs the same however many runs share it.
  function past.settle(ref)
    local root, open = root_of(ref), {}
    if not (root and root.shared) then return end
    for _, share in ipairs(root.shared) do
      local holder = actions.load(share.id)
      if not holder then mark(share.run) elseif holder.ended_at then adopt(share.run, holder) else open[#open + 1] = share end
    end
    if #open < #root.shared then runs.touch(root) end
    root.shared = open[1] and open
    if root.shared then set_due('past', root.ref, now + SETTLE_AFTER) end
  end
  function timers.past(ref) past.settle(ref) end

  local function adopt_later(ref, holder)
    local root = root_of(ref)
    if #(root.shared or NONE) >= MOST_SHARED then past.settle(ref) end
    if #(root.shared or NONE) >= MOST_SHARED then
      mark(ref)
      return note_unseen(past.owner_of(ref), 'reads')
    end
    root.shared = root.shared or {}
    table.insert(root.shared, {id = holder.id, run = ref})
    runs.touch(root)
    set_due('past', root.ref, now + SETTLE_AFTER)
  end

  -- An outer call cannot know yet what an open call that it shares will read.
  local function share(outer, holder)
    if not outer or outer.untrusted then return end
    outer.shares = outer.shares or {}
    if #outer.shares < MOST_SHARED then table.insert(outer.shares, holder.id) else outer.untrusted = holder.tool end
    actions.save(outer)
  end

  follow_ups.on('joined', function(holder, item)
    local action = item.action
    if not (action.run or action.parent) or holder.status == 'rejected' then return end
    local owner, stranger = past.owner_of(action.run), stranger_in(holder)
    local is_others = owner and owner ~= past.owner_of(holder.run)
    if stranger and (is_others or action.parent) then pass_on(action, stranger) end
    if not policy.reads_past() then return is_others and note_unseen(owner, 'reads') or nil end
    if action.parent and not (stranger or holder.ended_at or holder.parent == action.parent) then share(actions.load(action.parent), holder) end
    if not is_others or keys.is_pinned_by(holder, action.run) then return end
    if holder.ended_at then adopt(action.run, holder) else adopt_later(action.run, holder) end
  end)

  -- What an untrusted tool passes to its inner calls may be what it has just read.
  hooks.add('parent', {objects = function(item)
    local outer = item.action.run and actions.load(item.action.parent)
    local stranger = outer and not item.action.order and stranger_in(outer)
    if stranger then mark(item.action.run, stranger) end
  end})

  -- Forgetting -----------------------------------------------------------------------------------------------------

  -- The run's contents have ended. Its mark and its counts stay, or losing them would widen a right.
  function runs.note_lost_values(run)
    if not run.seen then return end
    run.seen = nil
    note_unseen(run, 'values')
  end

  -- Forgets all values of the past that the run shares, since nothing tells which came from one call or sub-run.
  function past.erase(ref)
    local owner = past.owner_of(ref)
    if not (owner and owner.seen) or owner.away then return end
    call('UNLINK', key_of(owner.ref))
    runs.note_lost_values(owner)
    runs.touch(owner)
  end
end

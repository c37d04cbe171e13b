--@include ordered
--@include gates
--@include prompts
-- The wait for other calls. An action follows some calls, and hears when one of them changes: its hold `calls` is
-- lifted or, if it is running, its client gets a notice under the topic "lease <its lease>".
--
-- A call's standing is "moving" while it is queued or runs, "approval <number of the request>", "pending" while
-- it waits for anything else that may take days, its status once it has ended, and "missing" once it is forgotten.
-- After "pending" may follow words that tell one wait for a user's account from the next, or "approval" and the ids
-- of a program's calls that await it.
-- A follower says which standings it has seen, so that no change can slip in before it follows. Its interest is
-- one of INTERESTS, each of which includes those before it. `followers:<interest> <id>` holds a call's followers.

local awaiting = {}
do
  local TO_A_STEP = 64
  local INTERESTS = {'end', 'standing', 'progress'}
  local ENDED, MOVED, PROGRESSED = 1, 2, 3
  local saved, progressed
  on_begin(function() saved, progressed = nil, nil end)

  local function followers_of(interest, id) return prefix .. 'followers:' .. interest .. ' ' .. id end

  local function is_behind_unknown(action)
    local _, id = ordered.blocker(action)
    return (actions.load(id) or NONE).status == 'unknown'
  end

  -- The ids of the calls that awaited approval when the action began to follow them, oldest first.
  local function seen_asking(action)
    local ids = {}
    for id, standing in pairs((action.follows or NONE).seen or NONE) do
      if string.find(standing, '^approval') then ids[#ids + 1] = id end
    end
    table.sort(ids)
    return ids
  end

  -- A waiting program is pending if all of its calls are. It goes on whenever one of them changes.
  local function standing_of_program(program)
    for _, standing in pairs((program.follows or NONE).seen or NONE) do
      if standing == 'moving' then return 'moving' end
    end
    local asking = seen_asking(program)
    return #asking > 0 and 'pending approval ' .. table.concat(asking, ' ') or 'pending'
  end

  function awaiting.standing(action)
    if not action then return 'missing' end
    if action.ended_at then return action.status end
    if action.status == 'awaiting_approval' then return 'approval ' .. whole(action.asked) end
    local prompted = prompts.standing(action)
    if prompted then return prompted end
    local reason = (action.hold or NONE).reason
    if reason == 'calls' and action.program then return standing_of_program(action) end
    local is_pending = action.deferred or reason == 'later' or (reason == 'ordered' and is_behind_unknown(action))
    return is_pending and 'pending' or 'moving'
  end

  -- {id = standing} of the calls that the action follows.
  function awaiting.standings(action)
    local standings = {}
    for id in pairs((action.follows or NONE).seen or NONE) do standings[id] = awaiting.standing(actions.load(id)) end
    return standings
  end

  -- The id of the oldest call that the action follows and that awaits approval, if any.
  function awaiting.first_to_ask(action)
    for _, id in ipairs(seen_asking(action)) do
      if (actions.load(id) or NONE).status == 'awaiting_approval' then return id end
    end
  end

  local function can_change(action) return action and (not action.ended_at or action.status == 'unknown') end

  -- A running follower gets a call's end as its result, and needs no notice of it.
  local function tell(follower, has_result)
    if (follower.hold or NONE).reason == 'calls' then
      holds.lift(follower)
      holds.release(follower)
    elseif follower.status == 'running' and follower.waiter and not has_result then
      results.notify(follower.waiter, 'lease ' .. follower.lease)
    end
  end

  function timers.followers(name)
    local interest, id = string.match(name, '^(%S+) (.*)')
    local ids, followed = call('SPOP', followers_of(interest, id), TO_A_STEP), actions.load(id) or NONE
    for _, each in ipairs(ids) do tell(actions.load(each) or NONE, followed.ended_at and not followed.same_as) end
    if #ids == TO_A_STEP then set_due('followers', name, now) end
    return #ids
  end

  local function announce(id, change)
    for i = change, #INTERESTS do timers.followers(INTERESTS[i] .. ' ' .. id) end
  end

  local function announce_if_changed(followed)
    local standing = awaiting.standing(followed)
    if not followed.followed or followed.followed == standing then return end
    followed.followed = can_change(followed) and standing or nil
    actions.save(followed)
    announce(followed.id, followed.ended_at and ENDED or MOVED)
  end

  -- The record must be saved afterwards, as after the next two.
  function awaiting.unfollow(action)
    local follows = action.follows
    for id in pairs(follows and follows.seen or NONE) do call('SREM', followers_of(follows.interest, id), action.id) end
    action.follows = nil
  end

  -- Follows the calls in `seen`, which is {id = standing}, in place of any others. True if one has changed already.
  function awaiting.follow(action, seen, interest)
    awaiting.unfollow(action)
    local has_changed = false
    for id, standing in pairs(seen) do
      local followed = actions.load(id)
      if can_change(followed) then
        announce_if_changed(followed)
        call('SADD', followers_of(interest, id), action.id)
        if not followed.followed then
          followed.followed = awaiting.standing(followed)
          actions.save(followed)
        end
      end
      local counts = interest ~= 'end' or not followed or followed.ended_at
      has_changed = has_changed or (counts and awaiting.standing(followed) ~= standing)
    end
    action.follows = next(seen) and {seen = seen, interest = interest} or nil
    return has_changed
  end

  -- Holds a queued action until one of these calls changes, or until `till`. If one has changed, it goes on at once.
  function awaiting.hold(action, seen, interest, till)
    if awaiting.follow(action, seen, interest) then return holds.send_on(action) end
    holds.place(action, 'calls', till)
  end

  holds.define('calls', {due = holds.release})

  local function note(followed)
    saved = saved or {}
    saved[followed.id] = followed
  end
  follow_ups.on('saved', note)

  follow_ups.on('progressed', function(followed)
    progressed = progressed or {}
    progressed[followed.id] = true
  end)

  -- The calls behind an `unknown` one become pending, though nothing changes their records.
  function timers.stuck(name)
    local from, line = string.match(name, '^(%d+) (.*)')
    local ids = call('ZRANGE', prefix .. 'order:' .. line, from, whole(from + TO_A_STEP - 1))
    actions.prefetch(ids)
    for _, id in ipairs(ids) do
      if (actions.load(id) or NONE).followed then note(actions.load(id)) end
    end
    if #ids == TO_A_STEP then set_due('stuck', whole(from + TO_A_STEP) .. ' ' .. line, now) end
    return #ids
  end

  follow_ups.on('ended', function(action)
    if action.follows then awaiting.unfollow(action) end
    for _, line in ipairs(action.status == 'unknown' and action.lines or NONE) do timers.stuck('0 ' .. line) end
  end)

  -- Only a call's standing at the end of an operation counts. A follower that goes on may be followed itself.
  on_reply(function()
    for id in next, progressed or NONE do announce(id, PROGRESSED) end
    while saved do
      local calls = saved
      saved = nil
      for _, followed in pairs(calls) do announce_if_changed(followed) end
    end
  end)
end

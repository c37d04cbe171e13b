--@include inner_writes
--@include matching
-- A run's repeat of a write that may have taken effect. Models repeat calls whatever they are told, and under new keys.
--
-- A repeat of a write that is not safe to repeat joins it. Any other takes up its work, with its provider key
-- and its inner calls. A run and its sub-runs count as one. So do a planner's calls `from_model`, which have no run.
--
-- `unsettled:<digest of the root run or the planner>` lists those writes as "<digest of caller and tool> <revision> <fingerprint> <id>".
-- The revision is "*" where the fingerprint cannot tell.

local repeats = {}
do
  local MOST_CANDIDATES, MOST_EARLIER = 16, 32

  local function key_of(action)
    return prefix .. 'unsettled:' .. redis.sha1hex(action.ancestors and action.ancestors[#action.ancestors] or action.run or action.planner)
  end

  local function kind_of(action)
    return string.sub(redis.sha1hex((action.tenant or '') .. '\n' .. (action.user or '') .. '\n' .. action.tool), 1, 16) .. ' '
  end

  local function entry_of(action, revision) return kind_of(action) .. revision .. ' ' .. action.fingerprint .. ' ' .. action.id end

  local function is_unsettled(action) return action.ended_at and action.status ~= 'succeeded' and keys.may_have_taken_effect(action) end

  local function is_listable(action) return action and (action.run or action.from_model) and action.fingerprint and not action.internal end

  -- With `must_compare`, the planner is asked whether a call is the same, whatever the fingerprints say.
  function repeats.list(action, must_compare)
    if not (is_listable(action) and is_unsettled(action)) then return end
    must_compare = must_compare or (catalog.rules(action.tool) or NONE).interpreted
    local revision = not (must_compare or action.changed or action.via or action.sent_as) and action.revision or '*'
    call('ZADD', key_of(action), '0', entry_of(action, revision))
    call('PERSIST', key_of(action))
    call('ZADD', prefix .. 'due', 'NX', whole(now + DAY), 'unsettled 0 ' .. string.sub(key_of(action), #prefix + 1))
  end

  -- Drops the entries of actions that have gone, a page at a time.
  function timers.unsettled(name)
    local cursor, key = string.match(name, '^(%d+) (.*)')
    local page = call('ZSCAN', prefix .. key, cursor, 'COUNT', 50)
    for i = 1, #page[2], 2 do
      if call('EXISTS', actions.key(string.match(page[2][i], '%S+$'))) == 0 then call('ZREM', prefix .. key, page[2][i]) end
    end
    cursor = tostring(page[1])
    if call('EXISTS', prefix .. key) == 1 then set_due('unsettled', cursor .. ' ' .. key, cursor == '0' and now + DAY or now) end
    return #page[2] / 2
  end

  local function unlist(action)
    if is_listable(action) then call('ZREM', key_of(action), entry_of(action, action.revision or '*'), entry_of(action, '*')) end
  end

  local function predecessor(action) return actions.load(action.resumes or action.key_from or action.replay_of) end

  local function update(action)
    local earlier = predecessor(action)
    if is_unsettled(action) then
      repeats.list(action)
      -- A call that has taken up another's work stands for both.
      if earlier and action.status ~= 'unknown' and not action.replay_of and earlier.status ~= 'unknown' then unlist(earlier) end
      return
    end
    if action.amended_at or action.writes then unlist(action) end
    for _ = 1, action.status == 'succeeded' and MOST_EARLIER or 0 do
      if not earlier or earlier.status == 'succeeded' then return end
      unlist(earlier)
      earlier = predecessor(earlier)
    end
    if earlier and action.writes and action.status ~= 'succeeded' and not earlier.replayed_by then repeats.list(earlier) end
  end

  function repeats.update(action)
    if (action.run or action.from_model) and action.effect ~= 'read' then update(action) end
  end
  follow_ups.on('ended', repeats.update)
  follow_ups.on('reassessed', repeats.update)

  -- The entries that may be this call, newest first: those with its fingerprint, and those of other revisions.
  local function entries_like(action, key)
    local kind, found = kind_of(action), {}
    local revision = kind .. action.revision
    local same = revision .. ' ' .. action.fingerprint
    for _, range in ipairs({{same .. '!', same .. ' '}, {revision .. ' ', kind}, {kind .. '~', revision .. '!'}}) do
      for _, entry in ipairs(call('ZREVRANGEBYLEX', key, '(' .. range[1], '[' .. range[2], 'LIMIT', 0, MOST_CANDIDATES)) do
        local earlier = actions.load(string.match(entry, '%S+$'))
        if earlier then found[#found + 1] = earlier else call('ZREM', key, entry) end
      end
    end
    table.sort(found, function(one, other) return one.order > other.order end)
    return found
  end

  local function must_join(earlier)
    return earlier.status == 'unknown' or (keys.bars_repeat(earlier) and catalog.rules(earlier.tool).effect == 'write')
  end

  local function take_up(action, earlier)
    action.resumes, action.idempotency_key = earlier.id, earlier.idempotency_key or earlier.id
    if keys.bars_repeat(earlier) then action.resumes, action.key_from = nil, earlier.id end
  end

  -- A worker names the inner call that this one repeats.
  hooks.add('repeats', {finds = function(item)
    local earlier = not (item.action.key_from or item.action.resumes) and actions.load(item.repeats)
    if not (earlier and is_unsettled(earlier)) then return nil end
    if must_join(earlier) then return earlier end
    take_up(item.action, earlier)
  end})

  local function find_earlier(item)
    local action = item.action
    if action.key_from or action.resumes or action.replay_of or catalog.rules(action.tool).effect == 'read' then return nil end
    local key, newest = key_of(action), nil
    if call('EXISTS', key) == 0 then return nil end
    for _, earlier in ipairs(entries_like(action, key)) do
      local same, question = false, nil
      if not (action.parent and inner.is_within(action, earlier)) then same, question = matching.is_same(earlier, item) end
      if question then return nil, question end
      if same and must_join(earlier) then return earlier end
      newest = newest or (same == true and earlier)
    end
    if newest then take_up(action, newest) end
  end
  hooks.add('runs', {finds = find_earlier})
  hooks.add('from_model', {finds = find_earlier})
end

--@include near_names
--@include catalog
-- What the policy and a run's own rules let a planner call.

local policy = {}
do
  local near_name = cached(near_names.find)

  policy.of = cached(function(planner)
    if not setting('policy') then return nil end
    return decode(call('HGET', prefix .. 'policy', planner) or not near_name(planner) and call('HGET', prefix .. 'policy', '*'))
  end)

  -- {role = names}. It is stored under a name that no planner can have.
  local section = cached(function(field) return decode(call('HGET', prefix .. 'policy', field)) end)
  function policy.approvers() return section('[approvers]') end

  -- Its `StoredRules` (see judging/rules.py), if it has any.
  function policy.rules() return setting('policy') and section('[rules]') end

  -- Notes a published tool whose `approval` asks about a run's past.
  function policy.note_past_reader(tool)
    local readers = meta.past_readers or ' '
    if not string.find(readers, ' ' .. tool .. ' ', 1, true) then set_meta('past_readers', readers .. tool .. ' ') end
  end

  local reads_past = cached(function()
    for tool in string.gmatch(setting('past_readers') or '', '%S+') do
      if (catalog.rules(tool) or NONE).reads_past then return true end
    end
    return (policy.rules() or NONE).reads_past
  end)

  -- Whether a rule or a tool asks about runs' pasts. Only then are they kept.
  function policy.reads_past() return reads_past('') end

  function policy.weight(planner) return (policy.of(planner) or NONE).weight or 1 end

  -- Plain searches only: a Lua pattern with many stars could hold up Redis for minutes.
  local function fits(pattern, name)
    local head, middle, tail = string.match(pattern, '^([^*]*)(.*%*)(.*)')
    if not head then return pattern == name end
    if string.sub(name, 1, #head) ~= head then return false end
    local at = #head
    for part in string.gmatch(middle, '[^*]+') do
      at = select(2, string.find(name, part, at + 1, true))
      if not at then return false end
    end
    return #name - #tail >= at and string.sub(name, #name - #tail + 1) == tail
  end

  -- `patterns` are names separated by spaces; * stands for any text. Each name is tried against the stars only once.
  local verdicts = cached(function(patterns)
    local known, starred = {}, {}
    for pattern in string.gmatch(patterns, '%S+') do
      if string.find(pattern, '*', 1, true) then starred[#starred + 1] = pattern else known[pattern] = true end
    end
    return setmetatable(known, {__index = function(_, name)
      local is_match = false
      for i = 1, #starred do is_match = is_match or fits(starred[i], name) end
      known[name] = is_match
      return is_match
    end})
  end)

  local function matches(patterns, name) return verdicts(patterns or '')[name] end

  function policy.has_rule_for(tool)
    local rules = policy.rules()
    return rules and matches(rules.tools, tool)
  end

  -- The error for a submitted call whose planner knows nothing of rules.
  function policy.omission(item)
    if item.rules or item.action.unjudged or not policy.has_rule_for(item.action.tool) then return nil end
    return {code = 'planner_too_old', message = 'The policy has rules for ' .. item.action.tool
      .. ', which this release of planner_client cannot honour. Upgrade it.'}
  end

  local function planner_refusal(planner, tool, effect)
    if not setting('policy') then return nil end
    local rules, who = policy.of(planner), 'The planner ' .. planner
    if not rules then
      local near = near_name(planner)
      return 'The policy has no entry for the planner ' .. planner .. ', so it may call nothing.'
        .. (near and ' It has one for ' .. near .. '. Spell the two alike, or give each an entry.' or '')
    end
    if not rules.execute then return who .. ' only plans; it may call no tool.' end
    if not matches(rules.tools, tool) then return who .. ' may not call ' .. tool .. '.' end
    if rules.read_only and effect ~= 'read' then return who .. ' is read-only, and ' .. tool .. ' changes things.' end
  end

  local function run_refusal(run, parent, tool, effect, undoes)
    local who = 'The run ' .. run.id
    if run.cancelled and not undoes then return who .. ' was cancelled.' end
    if run.parent and not parent then return who .. ' belongs to a run that is no longer kept.' end
    if run.read_only and effect ~= 'read' then return who .. ' is read-only, and ' .. tool .. ' changes things.' end
    for patterns in pairs(run.allow or {}) do
      if not matches(patterns, tool) then return who .. ' may not call ' .. tool .. '.' end
    end
    if setting('policy') and parent and parent.planner ~= run.planner
        and not matches((policy.of(parent.planner) or {}).delegates, run.planner) then
      return 'The planner ' .. parent.planner .. ' may not hand work to ' .. run.planner .. '.'
    end
  end

  -- The error that forbids the call, if any. `chain` is the run and its ancestors, nearest first.
  -- A cancelled run may still undo its calls. A program changes nothing by itself, and each of its calls comes here too.
  function policy.refusal(planner, chain, tool, effect, undoes)
    if not (chain[1] or setting('policy')) then return nil end
    if (catalog.rules(tool) or NONE).program then effect = 'read' end
    local message = planner_refusal(planner, tool, effect)
    for i, run in ipairs(chain) do message = message or run_refusal(run, chain[i + 1], tool, effect, undoes) end
    return message and {code = 'forbidden', message = message}
  end

  -- Stands for all that `refusal` reads, so that a client can keep what it has learned under it.
  function policy.digest(planner, chain)
    local parts = {setting('catalog') or '', setting('policy_at') or '', setting('epoch') or '', planner}
    for i, run in ipairs(chain) do
      local allowed = {}
      for patterns in pairs(run.allow or NONE) do allowed[#allowed + 1] = patterns end
      table.sort(allowed)
      local is_barred = run.cancelled or (run.parent and not chain[i + 1])
      parts[#parts + 1] = encode({run.planner, not is_barred, not run.read_only, allowed})
    end
    return redis.sha1hex(encode(parts))
  end
end

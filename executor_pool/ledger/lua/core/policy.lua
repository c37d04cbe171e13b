--@include near_names
-- What the policy and a run's own rules let a planner call.

local policy = {}
do
  local near_name = cached(near_names.find)

  policy.of = cached(function(planner)
    if not setting('policy') then return nil end
    return decode(call('HGET', prefix .. 'policy', planner) or not near_name(planner) and call('HGET', prefix .. 'policy', '*'))
  end)

  -- {role = names}. It is stored under a name that no planner can have.
  local approvers = cached(function(field) return decode(call('HGET', prefix .. 'policy', field)) end)
  function policy.approvers() return approvers('[approvers]') end

  function policy.weight(planner) return (policy.of(planner) or {}).weight or 1 end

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

  -- `patterns` are names separated by spaces; * stands for any text.
  local function matches(patterns, name)
    for pattern in string.gmatch(patterns or '', '%S+') do
      if fits(pattern, name) then return true end
    end
    return false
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
  -- A cancelled run may still undo its calls.
  function policy.refusal(planner, chain, tool, effect, undoes)
    local message = planner_refusal(planner, tool, effect)
    for i, run in ipairs(chain) do message = message or run_refusal(run, chain[i + 1], tool, effect, undoes) end
    return message and {code = 'forbidden', message = message}
  end
end

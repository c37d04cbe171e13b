--@include approval
--@include past
-- The policy's rules at work. Whoever judges a call works out what its arguments decide, and sends the rest as
-- `Checks` (see wire.py). They are answered here from the run's past, in the operation that lets the call in.
--
-- An answer is true, false, or nil for unknown, and only true passes. A number is the least and the most that it can be.
-- `action.ruled` is the version of the rules that the call was put to, and `action.rulings` are those that it did not pass.

local rulings = {}
do
  local MOST_ORIGINS = 8
  local APPROVAL = {name = 'approval', id = 'rule', otherwise = 'ask'}
  local DOUBTS = {run = 'It asks about the past of a run, and this call is in none.',
    arguments = 'It cannot be worked out from these arguments.', past = 'The pool does not have all of the past that it asks about.'}
  local action, owner, amounts, doubt, origins  -- of the check that is being answered

  local function unknown(why)
    doubt = doubt or why
    return nil
  end

  local function bounds(formula)
    if type(formula) == 'number' then return formula, formula end
    local kind = formula[1]
    if kind == 'called' or kind == 'total' then
      if not owner then return 0 / 0, 0 / 0, unknown('run') end  -- no comparison with these holds
      if kind == 'called' then return past.called(owner, formula[2]) end
      if ((amounts or NONE)[formula[2]] or 0) < 0 then unknown('arguments') end
      return past.total(owner, formula[2], action, amounts)
    end
    local low, high = bounds(formula[2])
    local other_low, other_high = bounds(formula[3])
    if kind == '+' then return low + other_low, high + other_high end
    if kind == '-' then return low - other_high, high - other_low end
    if low ~= high or other_low ~= other_high or (kind == '/' and other_low == 0) then return 0 / 0, 0 / 0 end
    local exact = kind == '*' and low * other_low / 1e6 or low * 1e6 / other_low
    return exact, exact
  end

  local answers = {}
  local function answer(formula)
    if type(formula) == 'boolean' then return formula end
    return (answers[formula[1]] or answers['?'])(formula)
  end

  answers['?'] = function() return unknown('arguments') end

  answers['not'] = function(formula)
    local inner = answer(formula[2])
    if inner == nil then return nil end
    return not inner
  end

  local function until_one_is(decisive)
    return function(formula)
      local result = not decisive
      for i = 2, #formula do
        local part = answer(formula[i])
        if part == decisive then return decisive elseif part == nil then result = nil end
      end
      return result
    end
  end
  answers['and'], answers['or'] = until_one_is(false), until_one_is(true)

  local function compare(formula)
    local kind, low, high = formula[1], bounds(formula[2])
    local other_low, other_high = bounds(formula[3])
    if kind == '==' then
      if low == high and other_low == other_high then return low == other_low end
      if high < other_low or other_high < low then return false end
    elseif high < other_low or (kind == '<=' and high == other_low) then
      return true
    elseif low > other_high or (kind == '<' and low == other_high) then
      return false
    end
    return unknown('past')
  end
  answers['<'], answers['<='], answers['=='] = compare, compare, compare

  function answers.untrusted()
    if not owner then return unknown('run') end
    return past.mark_on(action) ~= nil
  end

  local function search(formula)
    if not owner then return unknown('run') end
    local kind, holds_for_all = formula[1], true
    for _, sought in ipairs(formula[3]) do
      local is_found, sources, is_said = past.has(owner, kind, sought, formula[4])
      holds_for_all = holds_for_all and is_found and true or false
      origins[#origins + 1] = {formula[2], is_found and true or false, sources or false, is_said or false}
    end
    if not holds_for_all and owner.unseen then return unknown('past') end
    return holds_for_all
  end
  answers.said, answers.trusted, answers.returned = search, search, search

  -- An `Origin` (see record_parts.py) for some of the values that were found, and for as many that were not.
  local function kept_origins()
    local kept, totals, numbers, counts = {}, {}, {}, {[true] = 0, [false] = 0}
    for _, each in ipairs(origins) do totals[each[1]] = (totals[each[1]] or 0) + 1 end
    for _, each in ipairs(origins) do
      local label, is_found = each[1], each[2]
      numbers[label], counts[is_found] = (numbers[label] or 0) + 1, counts[is_found] + 1
      if counts[is_found] <= MOST_ORIGINS then
        local origin = past.origin(each[3], each[4])
        kept[#kept + 1], origin.value, origin.item = origin, label, totals[label] > 1 and numbers[label] or nil
      end
    end
    return kept[1] and kept
  end

  local function denial(rule, ruling)
    local message = rule.message or 'The rule "' .. rule.name .. '" does not allow this call.'
    return {code = 'forbidden', message = message .. (ruling.doubt and ' (' .. ruling.doubt .. ')' or '')}
  end

  -- Returns a `Ruling` (see record_parts.py) for each rule that the call does not pass, and the error if one denies it.
  local function weigh(judged, checks)
    if not checks.checks then return nil end
    if judged.run then past.settle(judged.run) end
    action, owner, amounts = judged, past.owner_of(judged.run), past.uncounted(judged, checks.amounts)
    local found, error
    for _, check in ipairs(checks.checks) do
      doubt, origins = nil, {}
      local result = answer(check[2])
      if not result then
        local rule, mark = check[1] == 0 and APPROVAL or policy.rules().list[check[1]], past.mark_on(judged)
        local ruling = {rule = rule.name, id = rule.id, otherwise = rule.otherwise, role = rule.role, require = rule.require,
          doubt = result == nil and DOUBTS[doubt] or nil, origins = kept_origins(), untrusted = mark and (mark.tool or '')}
        found = found or {}
        found[#found + 1] = ruling
        error = error or rule.otherwise == 'deny' and denial(rule, ruling) or nil
      end
    end
    return found, error
  end

  local function version_for(judged) return ((policy.rules() or NONE).digest or '') .. (judged.via or '') end

  local function covers(tool) return tool and (policy.has_rule_for(tool) or (catalog.rules(tool) or NONE).reads_past) end

  -- Whether the call must be put to other rules than those of `version`.
  function rulings.is_behind(judged, version) return (covers(judged.tool) or covers(judged.via)) and version ~= version_for(judged) end

  -- Keeps the rulings with the call, where a search for the subject "rule:<name>" finds them.
  local function record(judged, checks, found)
    judged.ruled, judged.rulings = checks.version, found
    for _, ruling in ipairs(found or NONE) do runs.add_subjects(judged, {ruling.id ~= APPROVAL.id and 'rule:' .. ruling.rule or nil}) end
  end

  local function count(judged, checks)
    past.set_amounts(judged, past.uncounted(judged, checks.amounts))
    past.note_given(judged.run, checks.given)
  end

  -- Puts a stored call to the rules again. Returns the error that denies it. It must be saved afterwards.
  function rulings.apply(judged, checks)
    if not checks then
      judged.ruled, judged.rulings = nil, nil
      return nil
    end
    local found, error = weigh(judged, checks)
    record(judged, checks, found)
    if not error then count(judged, checks) end
    return error
  end

  -- The error with which the rules would deny a stored call if it had other arguments. It changes nothing of the call.
  function rulings.objection(judged, checks)
    return checks and checks.version == version_for(judged) and select(2, weigh(judged, checks)) or nil
  end

  -- For an approver's arguments. Without checks of today's rules, a worker judges them before the call starts.
  function rulings.change(judged, checks)
    if checks and checks.version == version_for(judged) then rulings.apply(judged, checks) else judged.ruled = nil end
  end

  local function first_question(judged, found)
    for _, ruling in ipairs(found or NONE) do
      if ruling.otherwise == 'ask' and not (judged.granted or NONE)[ruling.id] then return ruling end
    end
  end

  -- Has the call wait for a person if a rule asks that, as `approval.ask` does. Says whether it does.
  function rulings.ask(judged)
    local ruling = first_question(judged, judged.rulings)
    if not ruling then return false end
    approval.ask(judged, ruling.id ~= APPROVAL.id and {digest = ruling.id, role = ruling.role, rule = ruling.rule,
      summary = 'The rule "' .. ruling.rule .. '" asks for approval.'} or nil)
    return true
  end

  -- A person sees all of a call's rulings, so one approval answers each that the person's role may answer.
  -- One without a role is for any approver, which the call's user is not.
  follow_ups.on('approved', function(judged)
    if not judged.rulings or (judged.question and not judged.question.rule) then return end
    local role, tool = approval.role_of(judged), lanes.tool_of(judged)
    local any_approver = role ~= approval.USER and role or nil
    for _, ruling in ipairs(judged.rulings) do
      local own_role = (ruling.id == APPROVAL.id and approval.role_for or approval.role_for_rules)(tool)
      if (ruling.role or own_role or any_approver) == role then judged.granted[ruling.id] = true end
    end
    actions.save(judged)
  end)

  hooks.add('rules', {
    -- Sharing another's outcome shows its output, so the call must pass the rules. It has no effect, and adds to no total.
    meets = function(item, holder)
      local judged = item.action
      local own = past.owner_of(judged.run)
      local is_repeat = own == past.owner_of(holder.run) and holder.planner == judged.planner and holder.user == judged.user
      if is_repeat and own and not judged.cached then return nil end
      local found, error = weigh(judged, {checks = item.rules.checks})
      local question = first_question(judged, found)
      if error or (question and not judged.cached and not is_repeat) then
        record(judged, item.rules, found)
        return error or denial({name = question.rule}, question)
      end
      return question and judged.cached and true
    end,
    permits = function(item)
      local found, error = weigh(item.action, item.rules)
      record(item.action, item.rules, found)
      return error
    end,
    prepares = function(item) count(item.action, item.rules) end,
    admits = function(item) item.is_asked_by_rule = not item.action.hold and rulings.ask(item.action) end,
    recorded = function(item)
      if item.is_asked_by_rule then follow_ups.announce('awaits_approval', item.action) end
    end,
  })
end

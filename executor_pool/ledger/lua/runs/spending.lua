--@include mirror
--@include periods
-- What planners and tenants have spent. `spent:<owner>/<end of the period>` is an **account**, which lasts until then.
--
-- It holds {calls, cost, ms, waiting}, as a run's `spent` does. Cost is in millionths. `waiting` is the part of it that
-- was declared by calls that have yet to start.

local spending = {}
do
  local changed
  on_begin(function() changed = nil end)

  -- The name of the owner's account for the budget's current period, and the end of that.
  function spending.account(owner, budget)
    local _, ends_at = periods.current(budget.period)
    return owner .. '/' .. whole(ends_at), ends_at
  end

  spending.of = per_call(function(name)
    return decode(call('GET', prefix .. 'spent:' .. name)) or {calls = 0, cost = 0, ms = 0}
  end)

  -- Returns what the account holds, to be changed.
  function spending.change(name)
    changed = changed or {}
    changed[name] = true
    mirror.note('spent', name)
    return spending.of(name)
  end

  function spending.add(spent, calls, cost, ms, waiting)
    spent.calls, spent.cost, spent.ms = math.max(0, spent.calls + calls), math.max(0, spent.cost + cost), spent.ms + ms
    if waiting ~= 0 then spent.waiting = math.max(0, (spent.waiting or 0) + waiting) end
  end

  -- Brings the account up to what is `known` to have been spent. To do that twice changes nothing more.
  -- What was reserved for waiting calls that this ledger lacks is left out.
  function spending.raise(name, known)
    local spent = spending.change(name)
    spent.calls, spent.ms = math.max(spent.calls, known.calls), math.max(spent.ms, known.ms or 0)
    spent.cost = math.max(spent.cost, known.cost - math.max(0, (known.waiting or 0) - (spent.waiting or 0)))
  end

  mirror.define('spent', {merges = true, write = function(name, json) spending.raise(name, decode(json)) end})

  on_reply(function()
    for name in pairs(changed or NONE) do
      local key, json, ends_at = prefix .. 'spent:' .. name, encode(spending.of(name)), tonumber(string.match(name, '%d+$'))
      if ends_at > 0 then call('SET', key, json, 'PX', whole(math.max(1, ends_at - now))) else call('SET', key, json) end
    end
  end)
end

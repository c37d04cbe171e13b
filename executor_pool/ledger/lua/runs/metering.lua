--@include journal
--@include tenant_budgets
-- Counts what runs' models use: against their tenants' budgets, and in the journal for the audit's usage.
--
-- A driver numbers its requests to a model, and reports each until it has had a reply. `metered` in the loop is the
-- last one counted. A driver that was replaced has been billed all the same, and `metered:<lease> <digest>` holds its
-- count for as long as it may yet report.

local metering = {}
do
  local function key_of(loop, lease) return prefix .. 'metered:' .. lease .. ' ' .. redis.sha1hex(loop.ref) end

  local function announce(loop, data)
    journal.add('usage')
    journal.attach('of', encode('run ' .. loop.ref))
    journal.attach('data', encode(data))
  end

  -- Counts the `ModelRequest`s after the one numbered `done`, and returns the number of the last.
  local function count(loop, requests, done, totals)
    local planner, _, tenant = refs.parts(loop.ref)
    local _, account = tenant_budgets.of(tenant)
    for _, used in ipairs(requests or NONE) do
      if used.number > done then
        if account then spending.add(spending.change(account), 0, used.cost, 0, 0) end
        announce(loop, {planner = planner, tenant = tenant, agent = used.agent, tokens = used.tokens, cost = used.cost,
          user = loop.head and used.user, totals = totals})  -- a loop that is gone may have been erased
        done, totals = used.number, nil
      end
    end
    if totals then announce(loop, {totals = totals}) end
    return done
  end

  -- For a new `DriveRequest` of the loop's driver. The loop must be stored afterwards.
  function metering.count(loop, asked)
    local done = count(loop, asked.used, loop.metered or 0, (asked.save or NONE).totals)
    loop.metered = done > 0 and done or nil
  end

  -- The loop's driver, if it has one, is about to lose it without having let go.
  function metering.replace_driver(loop)
    if loop.driver then call('SET', key_of(loop, loop.driver), whole(loop.metered or 0), 'PX', HOUR) end
    loop.metered = nil
  end

  -- For a request of a driver that has lost the loop.
  function metering.count_late(loop, asked)
    local done = asked.used and tonumber(call('GET', key_of(loop, asked.lease)))
    if done then call('SET', key_of(loop, asked.lease), whole(count(loop, asked.used, done)), 'KEEPTTL') end
  end
end

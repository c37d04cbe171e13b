--@include base
-- What the ledger knows of tools and limits, and of the groups of workers that serve them.
-- A group is all the workers with the same tools at the same revisions; it has one Celery queue.

local catalog = {}
do
  local function entries(key)
    return cached(function(name) return decode(call('HGET', prefix .. key, name)) end)
  end
  catalog.rules = entries('rules')

  -- {windows = {{count, ms}, ...}, concurrency, pace}, with an operator's overrides on top.
  local published, overridden = entries('limits'), entries('overrides')
  catalog.limit = cached(function(name)
    local limit = published(name) or {}
    for field, value in pairs(overridden(name) or {}) do limit[field] = value end
    limit.windows = limit.windows or {}
    return limit
  end)

  catalog.groups = cached(function(tool)
    local groups = {}
    for _, group in ipairs(call('SMEMBERS', prefix .. 'groups:' .. tool)) do
      if call('EXISTS', prefix .. 'group:' .. group) == 1 then
        groups[#groups + 1] = group
      else
        call('SREM', prefix .. 'groups:' .. tool, group)
      end
    end
    return groups
  end)

  local served_by = cached(function(group)
    return cached(function(tool) return decode(call('HGET', prefix .. 'group:' .. group, tool)) end)
  end)

  -- {effect, revision, terms} as the group's workers know the tool; nil if they do not serve it.
  function catalog.served_as(group, tool) return served_by(group)(tool) end

  function catalog.is_served(tool, revision)
    for _, group in ipairs(catalog.groups(tool)) do
      if call('ZCOUNT', prefix .. 'members:' .. group, now, '+inf') > 0
          and (not revision or (catalog.served_as(group, tool) or NONE).revision == revision) then
        return true
      end
    end
    return false
  end

  -- Why the call could never start under the tool's limits, if that is so.
  function catalog.oversized(tool, uses)
    if not uses then return nil end
    for _, name in ipairs(catalog.rules(tool).limits) do
      local weight = uses[name] and uses[name].weight or 1
      for _, window in ipairs(catalog.limit(name).windows) do
        if weight > window.count then
          return {code = 'over_limit', message = 'This call weighs ' .. whole(weight) .. ', but the limit '
            .. name .. ' allows ' .. whole(window.count) .. ' in ' .. window.ms / 1000
            .. ' s, so it could never start. Make the call smaller.'}
        end
      end
    end
  end
end

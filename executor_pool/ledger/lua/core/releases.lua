--@include catalog
-- Releases: which of the things that workers bring with them is the newer, and which are still in use.
--
-- A release is one version of a registry, or of a policy file, and its id is a digest of that. Of two releases,
-- the one that the pool met later is the newer. A release is live while a live worker has it.
--
-- `releases` holds {since, waits_for} by id. `waits_for` is set while a release is not wholly in the catalog, and
-- names the newer ones that it gave way to. `releases-live` holds "<id> <worker>" until that worker's lease ends.
-- `release:<id>` holds a field "<kind> <name>" for each of a registry's tools, limits and schedules. That of a
-- tool that restricts approval is {terms, approvers, spec}.

local releases = {}
do
  local ALL, LIVE, MOST_KNOWN = prefix .. 'releases', prefix .. 'releases-live', 100

  function releases.key(id) return prefix .. 'release:' .. id end
  function releases.get(id) return decode(call('HGET', ALL, id)) end
  function releases.save(id, release) call('HSET', ALL, id, encode(release)) end

  -- The ids of the live ones, as a set.
  function releases.live()
    local ids = {}
    for _, entry in ipairs(call('ZRANGEBYSCORE', LIVE, now, '+inf')) do ids[string.match(entry, '^%S+')] = true end
    return ids
  end

  -- Says that the requesting worker has this release until `till`.
  function releases.renew(id, till)
    call('ZADD', LIVE, whole(till), id .. ' ' .. request.worker)
    call('ZREMRANGEBYSCORE', LIVE, '-inf', now)
    call('PEXPIRE', LIVE, HOUR)
  end

  -- Ends what the requesting worker had under its name before.
  function releases.leave_all()
    for id in pairs(releases.live()) do call('ZREM', LIVE, id .. ' ' .. request.worker) end
  end

  local function forget_oldest(known)
    local live, oldest = releases.live(), nil
    for id, release in pairs(known) do
      if not live[id] and (not oldest or release.since + 0 < known[oldest].since + 0) then oldest = id end
    end
    if oldest then call('HDEL', ALL, oldest) end
  end

  -- Makes a release known, if it is not. Returns it, and by id those that are newer.
  function releases.meet(id)
    local known, count, latest, newer = {}, 0, 0, {}
    for other, json in pairs(hash('releases')) do
      known[other], count = decode(json), count + 1
      latest = math.max(latest, known[other].since + 0)
    end
    local own = known[id] or {since = whole(math.max(micros, latest + 1))}
    if not known[id] then
      if count >= MOST_KNOWN then forget_oldest(known) end
      releases.save(id, own)
    end
    for other, release in pairs(known) do newer[other] = release.since + 0 > own.since + 0 and release or nil end
    return own, newer
  end

  -- Whether a release is not wholly in the catalog, though all that it gave way to have left.
  function releases.is_owed(id)
    local waits_for = (releases.get(id) or NONE).waits_for
    local live = waits_for and releases.live()
    for other in pairs(waits_for or NONE) do
      if live[other] then return false end
    end
    return waits_for ~= nil
  end

  local live_ids = cached(function()
    local ids = {}
    for id in pairs(releases.live()) do ids[#ids + 1] = id end
    table.sort(ids)
    return ids
  end)

  -- What live releases ask of the tool's calls beyond what the catalog asks: a role as `approvers`, and as `specs`
  -- the JSON list of those versions of the tool that have an `approval` rule and other terms, with their `terms`.
  releases.demands = cached(function(tool)
    local published, demands, terms, specs = catalog.rules(tool) or NONE, {}, {}, {}
    for _, id in ipairs(live_ids('')) do
      local version = decode(call('HGET', releases.key(id), 'tools ' .. tool)) or NONE
      demands.approvers = demands.approvers or version.approvers
      if version.spec and version.terms ~= published.terms then terms[#terms + 1], specs[#specs + 1] = version.terms, encode(version.spec) end
    end
    if #specs > 0 then demands.terms, demands.specs = table.concat(terms, ' '), array(specs) end
    return demands
  end)
end

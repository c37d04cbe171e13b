-- One bounded step of the migration from an earlier format. `migration.py` drives it.
--
-- This file and those in migration/ are part of a library of their own, which exists only during a migration. So
-- the old workers keep their functions until they have stopped, and the ledger's own library knows no old format.
--
-- The first step changes the format to words that every other operation refuses, in any release. Then come the
-- walks, in the order of their files' names. A walk goes over the keys that match, and converting a key twice must
-- be harmless. `meta.migration` is "<walk> <Redis process> <cursor>". Each Redis process orders its keys
-- differently, so after a restart or a failover the walk begins again.
--
-- Request: {place, answers = {name = answer}}, which answers the last reply. Without it, where to go on.
-- Reply: {done}, {waits_for = old workers}, or {place, walk, converted, questions = {name = question}}.
--   A place is stored only once the questions before it have been answered.

local migration = {}
do
  local KEYS_TO_A_STEP, MOST_BYTES = 400, 4194304
  local walks, step = {}, nil

  -- `walk` is {name, to = the format that it leads to, match = a pattern of keys without the namespace, and:
  --   convert(kind, name)     for each key "<kind>:<name>" or "<kind>". True if it must be called again for that key.
  --   answered(name, answer)  if it asks Python anything: see `_ANSWERS` in migration.py
  --   finish()                if anything comes after the last key. True if it must be called again.}
  function migration.add_walk(walk) walks[#walks + 1] = walk end

  function migration.ask(name, question) step.questions[name] = question end
  function migration.count_action() step.converted = step.converted + 1 end

  -- Notes work whose cost is that of so many bytes. Returns true once the step has done enough.
  function migration.spend(bytes)
    step.bytes = step.bytes + bytes
    return step.bytes > MOST_BYTES
  end

  local function old_workers()
    local names = call('ZRANGEBYSCORE', prefix .. 'workers', now, '+inf')
    if #names > 0 then return names end
    -- A worker that is leaving has no heartbeat, but still renews its leases.
    return call('ZCOUNT', prefix .. 'leases', now, '+inf') > 0 and {'one that still runs calls'}
  end

  local function first_walk_after(old_format)
    for number, walk in ipairs(walks) do
      if walk.to > old_format then return number end
    end
    return #walks + 1
  end

  local function read_place(place, old_format)
    local name, life, cursor = string.match(place or '', '^(%S+) (%S+) (%S+)$')
    for number, walk in ipairs(walks) do
      if walk.name == name then return number, life == server.life and cursor or '0' end
    end
    return first_walk_after(old_format), '0'
  end

  local function place_of(walk, cursor) return walk.name .. ' ' .. server.life .. ' ' .. cursor end

  -- Returns the next cursor, which is the same one if the page must be taken again.
  local function convert_page(walk, cursor)
    local page = call('SCAN', cursor, 'MATCH', prefix .. walk.match, 'COUNT', KEYS_TO_A_STEP)
    for _, key in ipairs(page[2]) do
      if walk.convert(string.match(key, '^([^:]*):?(.*)', 1 + #prefix)) or step.bytes > MOST_BYTES then return cursor end
    end
    return tostring(page[1]) == '0' and 'end' or tostring(page[1])
  end

  local function finish()
    call('HDEL', prefix .. 'meta', 'migration')
    set_meta('format', FORMAT)
    new_version()
    near_names.index(hash('policy'))
    set_meta('policy_at', meta.version)
    set_meta('steered_at', meta.version)
    journal.command('migrate', {name = FORMAT})
    return reply({done = true, converted = step.converted})
  end

  function operations.migrate()
    if not meta.format or meta.format == FORMAT then return '{"done":true}' end
    local old_format, refusal = older_format()
    if not old_format then return refusal end
    if meta.format == whole(old_format) then
      local names = old_workers()
      if names then return encode({waits_for = names}) end
      set_meta('format', meta.format .. ', and is being upgraded to ' .. FORMAT)
      return reply({})
    end

    step, server.life = {questions = {}, converted = 0, bytes = 0}, server.life or whole(micros)
    local stored = read_place(meta.migration, old_format)
    local number, cursor = read_place(request.place or meta.migration, old_format)
    if number < stored then  -- another migrator has ended that walk
      number, cursor = read_place(meta.migration, old_format)
    else
      for name, answer in pairs(request.answers or NONE) do walks[number].answered(name, answer) end
    end
    local walk = walks[number]
    if walk and cursor == 'end' and not (walk.finish and walk.finish()) then
      walk, cursor = walks[number + 1], '0'
      if walk then  -- the next step begins with nothing that this walk has loaded
        set_meta('migration', place_of(walk, cursor))
        return reply({converted = step.converted})
      end
    end
    if not walk then return finish() end
    set_meta('migration', place_of(walk, cursor))
    if cursor ~= 'end' then cursor = convert_page(walk, cursor) end
    return reply({place = place_of(walk, cursor), walk = walk.name, converted = step.converted,
      questions = next(step.questions) and step.questions or nil})
  end
end

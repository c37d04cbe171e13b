--@include actions
--@include follow_ups
--@include runs
-- Files: whose each is, and what keeps it. Their bytes are elsewhere, and only Python touches them.
--
-- A file's id is a digest of the file, and grants nothing. A blob is one stored copy, for one tenant.
--   file:<id>          who may read which blob, as "<planner>\n<tenant>\n<blob>" in the order of the alphabet
--   blob:<name>        {id, reference, url, tenant, holders, written}, and "reader <planner>" for each of those
--   blob-data:<name>   its bytes, where the pool has no store
--   blobs-of:<holder>  what "action <id>", "run <ref>" or "upload <name>" keeps
--   blobs-dropped      "<name> <url>" of the blobs that workers have yet to delete, by when to try

local files = {}
do
  local MOST_READERS, MOST_SHARERS, MOST_FILES, BLOBS_TO_A_STEP = 256, 64, 256, 32
  local STOWED = 'application/vnd.executor-pool.value+json'

  local function blob_key(name) return prefix .. 'blob:' .. name end
  local function blobs_of(holder) return prefix .. 'blobs-of:' .. holder end
  local function entry(planner, tenant, name) return planner .. '\n' .. tenant .. '\n' .. name end

  -- Who asks: {planners, tenant}. A sub-run acts for the planners above it too, and a run has one tenant.
  function files.owner()
    local planners, tenant, seen = {request.planner}, request.tenant, {[request.planner or ''] = true}
    for _, spec in ipairs(request.runs or NONE) do
      if not seen[spec.planner] then planners[#planners + 1], seen[spec.planner] = spec.planner, true end
    end
    local ref = not tenant and request.runs and runs.find_record(request.runs)
    if ref then tenant = select(3, refs.parts(ref)) end
    return {planners = planners, tenant = tenant}
  end

  -- The name of a blob of this file that the owner may read.
  function files.find(id, owner, any_tenant)
    for _, planner in ipairs(owner.planners) do
      local start = planner .. ((any_tenant and not owner.tenant) and '' or '\n' .. (owner.tenant or ''))
      local found = call('ZRANGEBYLEX', prefix .. 'file:' .. id, '[' .. start .. '\n', '(' .. start .. '\11', 'LIMIT', 0, 1)
      if found[1] then return string.match(found[1], '[^\n]*$') end
    end
  end

  function files.view(name)
    local blob = call('HMGET', blob_key(name), 'reference', 'url')
    return '{"blob":' .. encode(name) .. member('reference', blob[1]) .. member('url', encode(blob[2])) .. '}'
  end

  local function readers(blob, name)
    local entries = {}
    for field in pairs(blob) do
      if string.sub(field, 1, 7) == 'reader ' then entries[#entries + 1] = entry(string.sub(field, 8), blob.tenant, name) end
    end
    return entries
  end

  function files.share(name, planners)
    local key, fields, entries = blob_key(name), {}, {}
    local blob = call('HMGET', key, 'id', 'tenant', 'written')
    if not blob[1] or call('HLEN', key) > MOST_READERS then return end
    for _, planner in ipairs(planners) do
      put(fields, 'reader ' .. planner, '1')
      put(entries, '0', entry(planner, blob[2], name))
    end
    call('HSET', key, unpack(fields))
    if blob[3] then call('ZADD', prefix .. 'file:' .. blob[1], unpack(entries)) end
  end

  function files.hold(holder, name)
    if call('SADD', blobs_of(holder), name) == 1 then call('HINCRBY', blob_key(name), 'holders', 1) end
  end

  -- Notes a blob that is about to be written.
  function files.expect(new, tenant, url)
    call('HSET', blob_key(new.blob), 'id', new.id, 'reference', new.reference, 'url', url, 'tenant', tenant or '')
  end

  local function delete_bytes(name, url)
    if url == '' then return call('UNLINK', prefix .. 'blob-data:' .. name) end
    call('ZADD', prefix .. 'blobs-dropped', whole(now), name .. ' ' .. url)
  end

  -- Opens a blob to its readers. False if it was dropped meanwhile, or Redis has lost its bytes.
  function files.written(name, url)
    local blob, data, entries = hash('blob:' .. name), prefix .. 'blob-data:' .. name, {}
    if not blob.id or (url == '' and call('EXISTS', data) == 0) then
      delete_bytes(name, url)
      return false
    end
    call('PERSIST', data)
    call('HSET', blob_key(name), 'written', '1')
    for _, reader in ipairs(readers(blob, name)) do put(entries, '0', reader) end
    call('ZADD', prefix .. 'file:' .. blob.id, unpack(entries))
    return true
  end

  -- Has a run keep the files of an action, other than its large arguments and output. Returns how many there are.
  function files.pass_to_run(action, run)
    local names = call('SRANDMEMBER', blobs_of('action ' .. action.id), 2 * MOST_FILES)
    for _, name in ipairs(names) do
      if not string.find(call('HGET', blob_key(name), 'reference') or STOWED, STOWED, 1, true) then
        files.hold('run ' .. run.ref, name)
        run.files = true
        runs.save(run)
      end
    end
    return #names
  end

  -- Has a new action keep the files of another.
  function files.pass_to_action(action, new)
    for _, name in ipairs(call('SRANDMEMBER', blobs_of('action ' .. action.id), 2 * MOST_FILES)) do files.hold('action ' .. new.id, name) end
    new.files = true
  end

  -- Has a run keep a blob that the archive knows of. If its bytes belong in Redis, they have yet to be written.
  function files.restore(run, blob)
    if call('HEXISTS', blob_key(blob.blob), 'id') == 0 then files.expect(blob, blob.tenant, blob.url) end
    files.hold('run ' .. run.ref, blob.blob)
    files.share(blob.blob, blob.planners)
    if blob.url ~= '' then files.written(blob.blob, blob.url) end
    run.files = true
    runs.save(run)
  end

  local function lose_holder(name)
    if call('HINCRBY', blob_key(name), 'holders', -1) > 0 then return end
    local blob = hash('blob:' .. name)
    call('UNLINK', blob_key(name))
    if blob.id then
      call('ZREM', prefix .. 'file:' .. blob.id, unpack(readers(blob, name)))
      delete_bytes(name, blob.url)
    end
  end

  function files.let_go_of(holder, name)
    if call('SREM', blobs_of(holder), name) == 1 then lose_holder(name) end
  end

  local function let_go(holder)
    local names = call('SPOP', blobs_of(holder), BLOBS_TO_A_STEP)
    for _, name in ipairs(names) do lose_holder(name) end
    if #names == BLOBS_TO_A_STEP then set_due('files', holder, now) end
    return #names
  end

  local released
  on_begin(function() released = 0 end)

  -- An "action", a "run" or an "upload" keeps its files no longer. Each is deleted unless something else keeps it.
  -- Past one step's worth, the timers do the work.
  function files.release(kind, name)
    local holder = kind .. ' ' .. name
    if call('EXISTS', blobs_of(holder)) == 0 then return 0 end
    set_meta('files_released', (meta.files_released or 0) + 1)
    local gone = 'gone ' .. whole(meta.files_released)
    call('RENAME', blobs_of(holder), blobs_of(gone))
    clear_due('files', holder)
    if released >= BLOBS_TO_A_STEP then
      set_due('files', gone, now)
      return 0
    end
    local work = let_go(gone)
    released = released + work
    return work
  end

  -- Redis expires an action without a word, so a timer follows it. `keys.retain` brings that forward.
  function timers.files(holder)
    local kind, name = string.match(holder, '^(%a+) (.*)')
    if kind == 'gone' then return let_go(holder) end
    local action, run = kind == 'action' and actions.load(name), kind == 'run' and runs.get(name)
    if run then return end
    if not action or action.purged then return files.release(kind, name) end
    local left = call('PTTL', actions.key(name))
    set_due('files', holder, now + (left < 0 and DAY or left + 1))
  end

  -- A call that joins an action may read the files of its output.
  follow_ups.on('joined', function(holder, item)
    local action = item.action
    if action.files then files.release('action', action.id) end
    if action.planner == holder.planner then return end
    for _, name in ipairs(holder.files and call('SRANDMEMBER', blobs_of('action ' .. holder.id), MOST_FILES) or NONE) do
      files.share(name, {action.planner})
    end
    if holder.status == 'succeeded' then return end
    holder.sharers = holder.sharers or {}
    for _, planner in ipairs(holder.sharers) do
      if planner == action.planner then return end
    end
    if #holder.sharers < MOST_SHARERS then table.insert(holder.sharers, action.planner) end
  end)

  function files.are_due_for_deletion()
    local _, at = first('blobs-dropped')
    return at and at <= now
  end
end

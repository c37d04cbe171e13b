-- From format 2 to 3: the names of runs, schedules and providers' jobs gain their tenant.
--
-- The first walk notes each run's tenant under its old ref. The second renames the runs, and rewrites whatever
-- names one, the journal last. A ref that has its tenant is left as it is, so a key may be met twice.

local NOTED, PLACES, COPY = prefix .. 'migration-runs', prefix .. 'migration-places', prefix .. 'migration-journal'
local AT_ONCE = 200

local function is_converted(ref) return string.find(ref, '\t', 1, true) end
local function with_tenant(ref, tenant) return tenant and ref .. '\t' .. tenant or ref end
local function read_run(ref) return ref and decode(call('GET', prefix .. 'run:' .. ref)) end

-- The new ref of a run, as something that names it means it: a call for `tenant`, made at `at`. If the run has been
-- forgotten since then, another tenant may have its id now.
local function new_ref(ref, tenant, at)
  if is_converted(ref) then return ref end
  local run = decode(call('HGET', NOTED, ref))
  if not run or (at and at < run.opened_at) then return with_tenant(ref, tenant) end
  return with_tenant(ref, run.tenant and (tenant or run.tenant))
end

-- `fields` has the names that this record gives to run, ancestors, tenant and submitted_at. Says whether it changed.
local function convert_record(record, fields)
  local tenant, at, run = record[fields.tenant], record[fields.submitted_at], record[fields.run]
  if type(run) ~= 'string' then return false end
  record[fields.run] = new_ref(run, tenant, at)
  local ancestors = record[fields.ancestors] or NONE
  for i, ref in ipairs(ancestors) do ancestors[i] = new_ref(ref, tenant, at) end
  return record[fields.run] ~= run
end

local CODED = {run = 'ru', ancestors = 'an', tenant = 'te', submitted_at = 'b'}
local SPELLED = {run = 'run', ancestors = 'ancestors', tenant = 'tenant', submitted_at = 'submitted_at'}

local noting = {name = 'tenants-noted', to = 3, match = '*'}

-- A sub-run that was opened before its parent had a tenant has that tenant too.
local function note_run(ref)
  local run = read_run(ref)
  local owner = run
  for _ = 1, 32 do
    if not owner or owner.tenant then break end
    owner = read_run(owner.parent)
  end
  if run then call('HSET', NOTED, ref, encode({tenant = owner and owner.tenant, opened_at = run.opened_at})) end
end

local function convert_job(digest)
  local key = prefix .. 'token:' .. digest
  local action = not is_converted(digest) and actions.load(call('GET', key))
  if not action then return end
  local left = call('PTTL', key)
  call('DEL', key)
  jobs.file(action, digest, left)
end

function noting.convert(kind, name)
  if kind == 'run' then note_run(name) end
  if kind == 'token' then convert_job(name) end
end

migration.add_walk(noting)

local renaming = {name = 'tenants-renamed', to = 3, match = '*'}

local function rename_key(kind, old, new)
  if call('EXISTS', prefix .. kind .. old) == 1 then call('RENAME', prefix .. kind .. old, prefix .. kind .. new) end
end

local function rename_ranked(key, old, new)
  local score = call('ZSCORE', prefix .. key, old)
  if not score then return end
  call('ZREM', prefix .. key, old)
  call('ZADD', prefix .. key, score, new)
end

local function rename_member(key, old, new)
  if call('SREM', prefix .. key, old) == 1 then call('SADD', prefix .. key, new) end
end

local function convert_run(old)
  local run, new = not is_converted(old) and read_run(old), new_ref(old)
  if not run then return end
  local old_parent = run.parent
  run.ref, run.tenant, run.used_for = new, select(3, refs.parts(new)), nil
  run.parent = old_parent and new_ref(old_parent, run.tenant)
  run.untrusted, run.unseen = {order = 0}, {reads = true, writes = true}  -- nothing was kept of its past
  call('DEL', prefix .. 'run:' .. old)
  call('SET', prefix .. 'run:' .. new, encode(run))
  if new == old then return end
  for _, kind in ipairs({'run-children:', 'run-actions:', 'run-data:', 'run-events:', 'run-memory:', 'blobs-of:run '}) do
    rename_key(kind, old, new)
  end
  for _, timer in ipairs({'run ', 'files run '}) do rename_ranked('due', timer .. old, timer .. new) end
  for _, parent in ipairs({old_parent, run.parent}) do rename_member('run-children:' .. parent, old, new) end
  for _, list in ipairs({'loops', 'loops-open:' .. run.planner}) do rename_ranked(list, old, new) end
  runs.index('SADD', run)
end

local function convert_action(id)
  local key = actions.key(id)
  local text = call('GET', key) or ''
  local record_end = string.find(text, '\n', 1, true)
  local head = record_end and string.sub(text, 1, record_end - 1) or ''
  if not (string.find(head, '"ru":', 1, true) or string.find(head, '"df":', 1, true)) then return end
  local record = decode(head) or NONE
  if convert_record(record, CODED) then call('SET', key, encode(record) .. string.sub(text, record_end), 'KEEPTTL') end
  -- Where two open calls had given one job id, `token:` named neither.
  if record.df and record.df.digest and not record.e then jobs.file(actions.load(id), record.df.digest, math.max(0, record.df.till - now)) end
end

local function convert_joins(id)
  local key, from = prefix .. 'joins:' .. id, tonumber(call('HGET', PLACES, id)) or 0
  local entries = call('LRANGE', key, from, from + AT_ONCE - 1)
  for i, entry in ipairs(entries) do
    local ref = string.match(entry, '^run (.*)')
    if ref then call('LSET', key, from + i - 1, 'run ' .. new_ref(ref)) end
  end
  if #entries < AT_ONCE then return end
  call('HSET', PLACES, id, from + AT_ONCE)
  return true
end

local function convert_schedules()
  local key, cursor = prefix .. 'schedules', string.match(call('HGET', PLACES, 'schedules') or '', '^' .. server.life .. ' (.*)')
  if cursor == '0' then return end
  local page = call('HSCAN', key, cursor or '0', 'COUNT', AT_ONCE)
  for i = 1, #page[2], 2 do
    local old, schedule = page[2][i], decode(page[2][i + 1])
    schedule.tenant = decode(schedule.call).options.tenant
    local new = schedules.ref(schedule)
    if new ~= old then
      call('HDEL', key, old)
      call('HSET', key, new, encode(schedule))
      rename_ranked('due', 'schedule ' .. old, 'schedule ' .. new)
      for _, set in ipairs({'schedules-due', 'schedules-of:' .. schedule.tool}) do rename_member(set, old, new) end
      schedules.index('SADD', schedule)
    end
  end
  call('HSET', PLACES, 'schedules', server.life .. ' ' .. page[1])
  return tostring(page[1]) ~= '0'
end

function renaming.convert(kind, name)
  if kind == 'run' then convert_run(name) end
  if kind == 'action' then convert_action(name) end
  if kind == 'joins' then return convert_joins(name) end
  if kind == 'schedules' then return convert_schedules() end
end

-- `fields` are those of a journal entry, and the value at `i` is a conversation's data. Its lines stay opaque.
local function convert_conversation(fields, i, at)
  local lines_at = string.find(fields[i], ',"lines":', 1, true)
  local about = lines_at and decode(string.sub(fields[i], 1, lines_at - 1) .. '}')
  if not (about and about.tenant) then return end
  for place, ref in ipairs(about.ancestors or NONE) do about.ancestors[place] = new_ref(ref, about.tenant, at) end
  fields[i - 2] = encode('run ' .. refs.of(about.planner, about.run_id, about.tenant))
  fields[i] = string.sub(encode(about), 1, -2) .. string.sub(fields[i], lines_at)
end

-- Format 1 wrote the names of a record's fields, where later ones write their codes.
local function coded(json)
  local record = {}
  for name, value in pairs(decode(json) or NONE) do
    if CODES[name] then record[CODES[name]] = value end
  end
  return encode(record)
end

local function convert_entry(fields)
  local version, at, kind = fields[1] == 'v' and fields[2], tonumber(fields[4]), nil
  if version ~= '1' and version ~= '2' then return end
  fields[2] = '3'
  for i = 2, #fields, 2 do
    if version == '1' and fields[i - 1] == 'action' then fields[i] = coded(fields[i]) end
    local name, value = fields[i - 1], fields[i]
    if name == 'type' then
      kind = value
    elseif name == 'data' and kind == 'conversation' then
      convert_conversation(fields, i, at)
    elseif (name == 'action' or (name == 'data' and kind == 'joined')) and string.find(value, '"run?":') then
      local record = decode(value)
      if record and convert_record(record, name == 'data' and SPELLED or CODED) then fields[i] = encode(record) end
    end
  end
end

-- A stream's entries cannot be changed, so the journal is copied under the same ids, and swapped in.
function renaming.finish()
  local journal_key, last = prefix .. 'journal', call('XREVRANGE', COPY, '+', '-', 'COUNT', 1)[1]
  while true do
    local entries = redis.pcall('XRANGE', journal_key, last and '(' .. last[1] or '-', '+', 'COUNT', 16)
    if not entries[1] then break end
    for _, entry in ipairs(entries) do
      convert_entry(entry[2])
      for _, value in ipairs(entry[2]) do migration.spend(#value) end
      if #entry[2] < 7900 then call('XADD', COPY, entry[1], unpack(entry[2])) else call('XADD', COPY, entry[1], 'junk', '') end
      last = entry
    end
    if migration.spend(0) then return true end
  end
  if last then
    call('UNLINK', journal_key)
    call('RENAME', COPY, journal_key)
    call('PEXPIRE', journal_key, whole(config.keep_unknown))
  end
  call('UNLINK', NOTED, PLACES, removal.COPY)
end

migration.add_walk(renaming)

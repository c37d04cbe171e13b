-- One step in taking what erased actions held out of the journal.
--
-- A stream's entries cannot be changed, and deleting one would lose other actions' events. So the journal
-- is copied, under the same ids and marks, and the last step puts the copy in its place.
--
-- Request: {private, or else only_secrets = true to leave an erasure's work to that erasure}. Reply: whether it is done.

local MOST_ENTRIES, MOST_BYTES = 500, 524288
local JOURNAL, COPY, ERASING = prefix .. 'journal', removal.COPY, removal.ERASING
local UNSAID = prefix .. 'said-secrets-in-hand'  -- those that were known when the copy began
if (call('EXISTS', ERASING) == 1) == (request.only_secrets == true) then return 'true' end
if call('EXISTS', COPY, UNSAID) == 0 and call('EXISTS', removal.SAID_SECRETS) == 1 then call('RENAME', removal.SAID_SECRETS, UNSAID) end
if call('EXISTS', ERASING, UNSAID) == 0 then return 'true' end

local STAND_INS = {input = actions.NO_INPUT, output = actions.NO_OUTPUT, report = '{}'}
local is_erased = {}

local function code_of(field) return CODES[field] or field end

local function scrubbed(name, json)
  local payload = string.match(name, '^(%a+)_at$') or name
  if STAND_INS[payload] then return payload, STAND_INS[payload] end
  local value = decode(json)
  if not value then return name, '{}' end
  if name == 'action' then
    removal.scrub(value, request.private, code_of)
  else
    value.key, value.user, value.subjects, value.reason = nil, nil, nil, nil
  end
  return name, encode(value)
end

local function is_erased_joiner(action_id, json)
  local joiner = decode(json) or NONE
  local digest = joiner.planner and redis.sha1hex(joiner.planner .. '\n' .. (joiner.tenant or '') .. '\n' .. (joiner.user or ''))
  return digest and call('SISMEMBER', ERASING, 'joiner ' .. digest .. ' ' .. action_id) == 1
end

local function copy(id, fields)
  local at, kind, action_id, is_meant
  for i = 1, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    if name == 'at' then
      at = tonumber(value)
    elseif name == 'type' then
      kind, is_meant = value, false
    elseif name == 'of' then
      local run = cjson.decode(value)
      is_meant = call('SISMEMBER', ERASING, run) == 1 or (at or 0) <= tonumber(call('HGET', UNSAID, run) or -1)
    elseif name == 'id' then
      if is_erased[value] == nil then is_erased[value] = call('SISMEMBER', ERASING, value) == 1 end
      action_id, is_meant = value, is_erased[value] and kind ~= 'erased'
    elseif is_meant and kind == 'conversation' then
      fields[i + 1] = '{}'
    elseif is_meant or (kind == 'joined' and name == 'data' and is_erased_joiner(action_id or '', value)) then
      fields[i], fields[i + 1] = scrubbed(name, value)
    end
  end
  if #fields < 7900 then call('XADD', COPY, id, unpack(fields)) else call('XADD', COPY, id, 'junk', '') end
end

local last = call('XREVRANGE', COPY, '+', '-', 'COUNT', 1)[1]
local next_entry = redis.pcall('XRANGE', JOURNAL, last and '(' .. last[1] or '-', '+', 'COUNT', 1)[1]
if next_entry then
  -- An entry's id counts the bytes before it. Only a stranger's is too large to count with.
  local offset = tonumber(string.match(next_entry[1], '^%d+'))
  local entries = call('XRANGE', JOURNAL, next_entry[1], offset < 2 ^ 52 and whole(offset + MOST_BYTES) or '+', 'COUNT', MOST_ENTRIES)
  for _, entry in ipairs(entries) do copy(entry[1], entry[2]) end
  call('PEXPIRE', COPY, HOUR)
  if call('XREVRANGE', JOURNAL, '+', '-', 'COUNT', 1)[1][1] ~= entries[#entries][1] then return 'false' end
end
call('UNLINK', JOURNAL, ERASING, UNSAID)
if call('EXISTS', COPY) == 1 then
  call('RENAME', COPY, JOURNAL)
  journal.keep()
end
server.replicate()
return 'true'

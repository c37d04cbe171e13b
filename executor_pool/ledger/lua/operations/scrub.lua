-- One step in taking what erased actions held out of the journal.
--
-- A stream's entries cannot be changed, and deleting one would lose other actions' events. So the journal
-- is copied, under the same ids and marks, and the last step puts the copy in its place.
--
-- Request: {private}. Reply: whether it is done.

local MOST_ENTRIES, MOST_BYTES = 500, 524288
local JOURNAL, COPY, ERASING = prefix .. 'journal', removal.COPY, removal.ERASING
if call('EXISTS', ERASING) == 0 then return 'true' end

local STAND_INS = {input = removal.NO_INPUT, output = actions.NO_OUTPUT, report = '{}'}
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
    value.key, value.user, value.reason = nil, nil, nil
  end
  return name, encode(value)
end

local function copy(id, fields)
  local kind, is_meant
  for i = 1, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    if name == 'type' then
      kind, is_meant = value, false
    elseif name == 'of' then
      is_meant = call('SISMEMBER', ERASING, cjson.decode(value)) == 1
    elseif name == 'id' then
      if is_erased[value] == nil then is_erased[value] = call('SISMEMBER', ERASING, value) == 1 end
      is_meant = is_erased[value] and kind ~= 'erased'
    elseif is_meant and kind == 'conversation' then
      fields[i + 1] = '{}'
    elseif is_meant then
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
call('UNLINK', JOURNAL, ERASING)
if call('EXISTS', COPY) == 1 then
  call('RENAME', COPY, JOURNAL)
  call('PEXPIRE', JOURNAL, whole(config.keep_unknown))
end
server.replicate()
return 'true'

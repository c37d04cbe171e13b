--@include actions
--@include claimants
-- The journal and the counters. One stream entry holds the events of one script.
--
-- An entry's id counts the bytes written so far, which bounds the stream by size with one MINID.
-- `mark` names the entry and `previous` the one before it, so a reader can prove it missed none.
-- After those, each field `type` opens an event, and the fields that follow are its members: the
-- action's `id`, and as JSON `action`, `input`, `output`, `report` and `data`. A large payload is not
-- copied: `input_at`, `output_at` or `report_at` names its field in `payload:<id>`.
--
-- `counts` holds the tools' counters. Anyone may name an agent, so each has its own `counts:<tool>`, which expires.

local journal = {}
do
  local MOST_FIELDS = 4000  -- `unpack` fails at 8,000
  local NAMES_BYTES = 80    -- about what an event takes beside its JSON
  local JOURNAL, COUNTS = prefix .. 'journal', prefix .. 'counts'
  local fields, bytes, counts
  on_begin(function() fields, bytes, counts = {}, 0, {} end)

  local function add_entry(offset, mark, room)
    return redis.pcall('XADD', JOURNAL, 'MINID', '~', whole(math.max(0, offset - bytes - room)), format('%d-0', offset),
      'v', FORMAT, 'at', whole(now), 'mark', mark, 'previous', meta.journal_mark or '0', unpack(fields))
  end

  local keep_journal = cached(function() return call('PEXPIRE', JOURNAL, whole(config.keep_unknown)) end)

  local function append()
    local offset = (tonumber(meta.journal_offset) or micros) + bytes
    local mark = whole(math.max(micros, (tonumber(meta.journal_mark) or 0) + 1))
    local _, most = server.memory()
    local room = math.min(config.journal_bytes, most > 0 and math.floor(most / 8) or math.huge)
    if type(add_entry(offset, mark, room)) == 'table' then
      -- A stranger's entry is ahead of ours, or the key is no stream: neither may stop the pool.
      local last = redis.pcall('XREVRANGE', JOURNAL, '+', '-', 'COUNT', 1)[1]
      local ahead = last and tonumber(string.match(last[1], '^%d+'))
      if ahead and ahead < 2 ^ 52 then offset = ahead + bytes else call('DEL', JOURNAL) end
      add_entry(offset, mark, room)
    end
    keep_journal('')
    server.note_stored(2 * bytes)  -- and about as much again in the records
    set_meta('journal_offset', offset)
    set_meta('journal_mark', mark)
    fields, bytes = {}, 0
  end

  -- Adds a member to the latest event. It is JSON, and already masked.
  function journal.attach(name, json)
    put(fields, name, json)
    bytes = bytes + (json and #json or 0)
  end

  -- Adds a payload that is stored under `field`, or a pointer to it.
  function journal.attach_payload(name, json, field)
    if not json then return end
    if #json > actions.SMALL then journal.attach(name .. '_at', field) else journal.attach(name, json) end
  end

  -- `record` is the action's JSON.
  function journal.add(kind, action, record)
    if #fields > MOST_FIELDS then append() end
    local at = #fields
    fields[at + 1], fields[at + 2], bytes = 'type', kind, bytes + NAMES_BYTES
    if action then fields[at + 3], fields[at + 4], fields[at + 5], fields[at + 6], bytes = 'id', action.id, 'action', record, bytes + #record end
  end

  function journal.command(name, details)
    journal.add('command')
    journal.attach('data', encode({command = name, by = request.by, reason = request.reason, details = details}))
  end

  function journal.count(tool, name, amount)
    local own = counts[tool] or {}
    counts[tool], own[name] = own, (own[name] or 0) + amount
  end

  local function counts_key(tool) return claimants.planner_of(tool) and COUNTS .. ':' .. tool or COUNTS end

  function journal.counted(tool, name)
    return (call('HGET', counts_key(tool), tool .. ' ' .. name) or 0) + ((counts[tool] or NONE)[name] or 0)
  end

  on_reply(function()
    if #fields > 0 then append() end
    for tool, own in pairs(counts) do
      local key = counts_key(tool)
      for name, amount in pairs(own) do
        if amount ~= 0 then call('HINCRBY', key, tool .. ' ' .. name, whole(amount)) end
      end
      if key ~= COUNTS then call('PEXPIRE', key, whole(config.keep_idle_run + config.approval_lapse + config.keep_unknown)) end
    end
  end)
end

--@include actions
--@include audit
--@include claimants
-- The journal and the counters. One stream entry holds the events of one script.
--
-- An entry's id counts the bytes written so far, which bounds the stream by size with one MINID.
-- `mark` names the entry and `previous` the one before it, so a reader can prove it missed none.
-- After those, each field `type` opens an event, and the fields that follow are its members: the
-- action's `id`, and as JSON `action`, `input`, `output`, `report` and `data`. A large payload is not
-- copied: `input_at`, `output_at` or `report_at` names its field in `payload:<id>`.
--
-- While the ledger has an audit, nothing is dropped that the recorder has yet to read. `unrecorded` then holds the
-- actions whose payloads it will need, by the offset of their latest such entry, and those payloads do not expire.
--
-- `counts` holds the tools' counters. Anyone may name an agent, so each has its own `counts:<tool>`, which expires.

local journal = {}
do
  local MOST_FIELDS = 4000  -- `unpack` fails at 8,000
  local NAMES_BYTES = 80    -- about what an event takes beside its JSON
  local NODE_BYTES = 4096   -- Redis drops a stream's entries in nodes of this size
  local JOURNAL, COUNTS = prefix .. 'journal', prefix .. 'counts'
  local UNRECORDED, RELEASED_AT_ONCE = prefix .. 'unrecorded', 100
  local fields, bytes, counts, latest_id, pointed_to
  on_begin(function() fields, bytes, counts, pointed_to = roomy(), 0, {}, nil end)

  local function room()
    local _, most = server.memory()
    return math.min(config.journal_bytes, most > 0 and math.floor(most / 8) or math.huge)
  end

  -- Only an entry that begins a further node's worth of bytes drops what there is no room for.
  local function add_entry(offset, ...)
    if offset % NODE_BYTES >= bytes then return redis.pcall('XADD', JOURNAL, whole(offset), ...) end
    local oldest = math.min(offset - bytes - room(), tonumber(meta.recorded) or math.huge)
    return redis.pcall('XADD', JOURNAL, 'MINID', '~', whole(math.max(0, oldest)), whole(offset), ...)
  end

  local function write(offset, mark)
    return add_entry(offset, 'v', FORMAT, 'at', whole(now), 'mark', mark, 'previous', meta.journal_mark or '0', unpack(fields))
  end

  function journal.keep()
    return meta.recorded and call('PERSIST', JOURNAL) or call('PEXPIRE', JOURNAL, whole(config.keep_unknown))
  end
  local keep_journal = cached(journal.keep)

  local function append()
    local offset = (tonumber(meta.journal_offset) or micros) + bytes
    local mark = whole(math.max(micros, (tonumber(meta.journal_mark) or 0) + 1))
    if type(write(offset, mark)) == 'table' then
      -- A stranger's entry is ahead of ours, or the key is no stream: neither may stop the pool.
      local last = redis.pcall('XREVRANGE', JOURNAL, '+', '-', 'COUNT', 1)[1]
      local ahead = last and tonumber(string.match(last[1], '^%d+'))
      if ahead and ahead < 2 ^ 52 then offset = ahead + bytes else call('DEL', JOURNAL) end
      write(offset, mark)
    end
    keep_journal('')
    server.note_stored(2 * bytes)  -- and about as much again in the records
    set_meta('journal_offset', offset)
    set_meta('journal_mark', mark)
    for id in next, pointed_to or NONE do
      call('ZADD', UNRECORDED, whole(offset), id)
      call('PERSIST', actions.payload_key(id))
    end
    fields, bytes, pointed_to = {}, 0, nil
  end

  function journal.note_recorded(offset)
    set_meta('recorded', math.max(meta.recorded + 0, math.min(offset, tonumber(meta.journal_offset) or 0)))
  end

  -- An audit has been taken on, whose cursor is at `offset`. Of a full journal that it has never read, it is owed half.
  function journal.begin_recording(offset)
    set_meta('journal_offset', tonumber(meta.journal_offset) or micros)
    local oldest = redis.pcall('XRANGE', JOURNAL, '-', '+', 'COUNT', 1)[1]
    local start = oldest and string.match(oldest[1], '^%d+') - 1 or meta.journal_offset
    journal.note_recorded(meta.recorded + 0 > 0 and offset or math.max(offset, start, meta.journal_offset - math.floor(room() / 2)))
    journal.keep()
  end

  -- How much of the journal's room is taken by what the recorder has yet to read: 1 is all of it.
  function journal.backlog() return meta.recorded and ((meta.journal_offset or 0) - meta.recorded) / room() or 0 end

  function journal.awaits_recorder(id) return meta.recorded and call('ZSCORE', UNRECORDED, id) end

  -- Takes some of the actions whose payloads the recorder needs no more. Returns their ids, and whether there are more.
  function journal.take_recorded()
    local ids = call('ZRANGEBYSCORE', UNRECORDED, '-inf', meta.recorded and whole(meta.recorded + 0) or '+inf', 'LIMIT', 0, RELEASED_AT_ONCE)
    if ids[1] then call('ZREM', UNRECORDED, unpack(ids)) end
    return ids, #ids == RELEASED_AT_ONCE
  end

  -- Adds a member to the latest event. It is JSON, and already masked.
  function journal.attach(name, json)
    if not json then return end
    put(fields, name, json)
    bytes = bytes + #json
  end

  -- Adds a payload that is stored under `field`, or a pointer to it.
  function journal.attach_payload(name, json, field)
    if not json then return end
    if #json <= actions.SMALL then return journal.attach(name, json) end
    journal.attach(name .. '_at', field)
    if not meta.recorded then return end
    pointed_to = pointed_to or {}
    pointed_to[latest_id] = true
  end

  -- `record` is the action's JSON.
  function journal.add(kind, action, record)
    if fields[MOST_FIELDS] then append() end
    local at = #fields
    fields[at + 1], fields[at + 2], bytes, latest_id = 'type', kind, bytes + NAMES_BYTES, action and action.id
    if action then fields[at + 3], fields[at + 4], fields[at + 5], fields[at + 6], bytes = 'id', action.id, 'action', record, bytes + #record end
  end

  function journal.command(name, details)
    journal.add('command')
    journal.attach('data', encode({command = name, by = request.by, reason = request.reason, details = details}))
  end

  function journal.count(tool, name, amount)
    local own = counts[tool]
    if own then own[name] = (own[name] or 0) + amount else counts[tool] = {[name] = amount} end
  end

  local counts_key = cached(function(tool) return claimants.planner_of(tool) and COUNTS .. ':' .. tool or COUNTS end)

  function journal.counted(tool, name)
    return (call('HGET', counts_key(tool), tool .. ' ' .. name) or 0) + ((counts[tool] or NONE)[name] or 0)
  end

  on_reply(function()
    if fields[1] then append() end
    for tool, own in next, counts do
      local key = counts_key(tool)
      for name, amount in next, own do
        if amount ~= 0 then call('HINCRBY', key, tool .. ' ' .. name, whole(amount)) end
      end
      if key ~= COUNTS then call('PEXPIRE', key, whole(config.keep_idle_run + config.approval_lapse + config.keep_unknown)) end
    end
  end)
end

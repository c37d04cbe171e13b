--@include base
-- The journal and the counters. One stream entry holds all the events of one script.
--
-- An entry's id counts the bytes written so far, which bounds the stream by size with one MINID.
-- `mark` names the entry and `previous` the one before it, so a reader can prove it missed none.

local journal = {}
do
  local events, counts = {}, {}

  -- `members` are further JSON members, each with its leading comma; they are already masked.
  function journal.add(kind, state, members)
    events[#events + 1] = '{"type":"' .. kind .. '"' .. member('action', state) .. (members or '') .. '}'
  end

  function journal.command(name, details)
    journal.add('command', nil, member('data', encode({
      command = name, by = request.by, reason = request.reason, details = details})))
  end

  function journal.count(tool, name, amount)
    local field = tool .. ' ' .. name
    counts[field] = (counts[field] or 0) + amount
  end

  local function append()
    local key, body = prefix .. 'journal', array(events)
    local offset = (tonumber(meta.journal_offset) or micros) + #body
    local mark = math.max(micros, (tonumber(meta.journal_mark) or 0) + 1)
    local room = math.min(config.journal_bytes, tonumber(meta.journal_room) or math.huge)
    local function add()
      return redis.pcall('XADD', key, 'MINID', '~', whole(math.max(0, offset - #body - room)),
        whole(offset) .. '-0', 'v', FORMAT, 'at', whole(now), 'mark', whole(mark),
        'previous', meta.journal_mark or '0', 'events', body)
    end
    if type(add()) == 'table' then
      -- A stranger's entry is ahead of ours, or the key is no stream: neither may stop the pool.
      local last = redis.pcall('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
      local ahead = last and tonumber(string.match(last[1], '^%d+'))
      if ahead and ahead < 2 ^ 52 then offset = ahead + #body else call('DEL', key) end
      add()
    end
    call('PEXPIRE', key, config.keep_unknown)
    set_meta('journal_offset', offset)
    set_meta('journal_mark', mark)
  end

  on_reply(function()
    if #events > 0 then append() end
    for field, amount in pairs(counts) do
      if amount ~= 0 then call('HINCRBY', prefix .. 'counts', field, whole(amount)) end
    end
  end)
end

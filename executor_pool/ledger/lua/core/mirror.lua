--@include audit
--@include scanning
-- Standing data, such as the policy and clients' schedules, of which the audit keeps a copy for a restore.
--
-- A feature defines a kind, and notes each change. The recorder then saves whatever the value is by that time, so
-- nothing passes through the journal. `unsaved` holds "<kind> <name>" by the version of its last change.
-- In `meta`, `noted` is the latest version, `saved` the latest that the audit has, and `mirror_walk` the place of a
-- walk that notes all that there is.

local mirror = {}
do
  local UNSAVED, MOST_ITEMS, MOST_BYTES = prefix .. 'unsaved', 500, 1048576
  local kinds, names, noted = {}, {}, nil
  on_begin(function() noted = nil end)

  -- The values are the fields of the hash `<kind>` if it `is_hash`, and otherwise the strings `<kind>:<name>`.
  --   write(name, value, left, is_outdated)  puts a value back, which has `left` ms to live if it expires. Without
  --                                          a value, it deletes the field of a hash.
  --   merges                                 `write` also gets a value that the ledger has changed since
  --   part(text)                             what is to be saved of a string, if not all of it
  --   read()                                 for a kind that has one value, whose name is empty
  function mirror.define(name, kind) kinds[name], names[#names + 1] = kind, name end

  function mirror.note(kind, name)
    if not meta.recorded then return end
    noted = noted or {}
    noted[kind .. ' ' .. name] = true
  end

  local function read(kind, name)
    if kinds[kind].read then return kinds[kind].read() end
    if kinds[kind].is_hash then return call('HGET', prefix .. kind, name) end
    local key = prefix .. kind .. ':' .. name
    local text = call('GET', key)
    if text and kinds[kind].part then return kinds[kind].part(text) end
    return text, call('PTTL', key)
  end

  function mirror.note_all() set_meta('mirror_walk', names[1] .. ' 0') end

  local function note_page(kind, cursor)
    if kinds[kind].read then return '0', mirror.note(kind, '') end
    if kinds[kind].is_hash then
      local fields, next_place = scan(cursor, 'HSCAN', prefix .. kind, 100)
      for i = 1, #fields, 2 do mirror.note(kind, fields[i]) end
      return next_place
    end
    local found, next_place = scan(cursor, 'SCAN', prefix .. kind .. ':*', 2000)
    for _, key in ipairs(found) do mirror.note(kind, string.sub(key, #prefix + #kind + 2)) end
    return next_place
  end

  local function walk_on()
    local kind, cursor = string.match(meta.mirror_walk or '', '^(%S+) (%S+)$')
    for i, name in ipairs(names) do
      if name == kind then
        cursor = note_page(kind, cursor)
        return set_meta('mirror_walk', cursor ~= '0' and kind .. ' ' .. cursor or names[i + 1] and names[i + 1] .. ' 0' or '')
      end
    end
  end

  -- The oldest changes that the audit lacks, each as a `Standing` (see ledger/audit_link.py); and whether more may wait.
  function mirror.unsaved()
    walk_on()
    local flat, items, bytes = call('ZRANGE', UNSAVED, 0, MOST_ITEMS - 1, 'WITHSCORES'), {}, 0
    for i = 1, #flat, 2 do
      local kind, name = string.match(flat[i], '^(%S+) (.*)')
      local value, left = read(kind, name)
      items[#items + 1] = encode({kind = kind, name = name, version = whole(flat[i + 1] + 0), value = value or nil,
        is_field = kinds[kind].is_hash, lapses_at = left and left >= 0 and now + left or nil})
      bytes = bytes + #items[#items]
      if bytes > MOST_BYTES then break end
    end
    return items, noted ~= nil or #items == MOST_ITEMS or bytes > MOST_BYTES
  end

  function mirror.note_saved(version)
    call('ZREMRANGEBYSCORE', UNSAVED, '-inf', version)
    set_meta('saved', math.max(version + 0, (meta.saved or 0) + 0))
    set_meta('noted', math.max(version + 0, (meta.noted or 0) + 0))
  end

  -- Puts back one `Standing` of the audit's. What a ledger has been given since it `was_emptied` is the newer.
  function mirror.restore(item, was_emptied)
    local kind, left = kinds[item.kind], item.lapses_at and item.lapses_at - now
    if not kind or (left and left <= 0) then return end
    local changed_in = tonumber(call('ZSCORE', UNSAVED, item.kind .. ' ' .. item.name) or 0)
    local is_outdated = changed_in >= item.version + 0 or (was_emptied and not kind.read and read(item.kind, item.name))
    if kind.merges or not is_outdated then kind.write(item.name, item.value, left, is_outdated) end
  end

  function mirror.forget() call('UNLINK', UNSAVED) end

  on_reply(function()
    if not (noted and meta.recorded) then return end
    local version = math.max(micros, (meta.noted or 0) + 0)
    for entry in pairs(noted) do
      version = version + 1
      call('ZADD', UNSAVED, whole(version), entry)
    end
    set_meta('noted', version)
  end)
end

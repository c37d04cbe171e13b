--@include steering
-- A ledger is **torn** if a cluster may have lost any of its keys while it moved the slot. Whoever finds that sets
-- `torn` in `meta` to "new": see planner_client/redis/peers.py. It stays halted until it is mended: see mend.lua.
--
-- This is what cannot wait for that, since a halted ledger still takes workers' copies, and writes to its journal.

do
  local function drop(...)
    call('HDEL', prefix .. 'meta', ...)
    for _, field in ipairs({...}) do meta[field] = false end
  end

  local function find_end_of_journal()
    local last = call('XREVRANGE', prefix .. 'journal', '+', '-', 'COUNT', 1)[1]
    if not (last and last[2][5] == 'mark') then return end
    set_meta('journal_offset', string.match(last[1], '^%d+'))
    set_meta('journal_mark', last[2][6])
  end

  -- Any copy, file or command replaces it. Until then what is left of it holds, and without entries that forbids all.
  local function mark_policy_lost()
    drop('policy_at', 'policy_file', 'policy_by_hand')
    set_meta('policy', (string.match(meta.policy or '', '^' .. steering.NO_PLANNERS) or '') .. 'lost')
  end

  on_begin(function()
    if meta.torn ~= 'new' then return end
    drop('epoch', 'archives')  -- so the workers put back what they know, and the archive all of its runs
    if call('EXISTS', prefix .. 'policy') ~= (meta.policy and 1 or 0) then mark_policy_lost() end
    near_names.index(hash('policy'))
    if not meta.journal_mark then find_end_of_journal() end
    for _, count in ipairs({'open', 'order', 'unjudged'}) do set_meta(count, meta[count] or 0) end
    new_version()
    set_meta('catalog', meta.version)
    set_meta('torn', 'noticed')
  end)
end

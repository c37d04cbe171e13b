-- To format 3: what outer calls have changed through their inner calls, each run's unsettled writes, and who relies on a write.

local MOST_READ = 256

local function list_inner_calls(action)
  if action.has_inner then action.lineage = inner.lineage_of(action) end
  for _, id in ipairs(action.has_inner and call('ZRANGE', prefix .. 'run-actions:' .. inner.keeper(action.id), 0, MOST_READ - 1) or NONE) do
    local joined = actions.load(id)
    if joined and joined.parent ~= action.id then
      inner_writes.link(joined, action)
      actions.save(joined)
    end
  end
  local outer = action.status ~= 'rejected' and actions.load(action.parent)
  if outer then
    inner_writes.link(action, outer)
    actions.save(outer)
  end
end

local function is_part_of_undo(action)
  local outer = actions.load(action.parent)
  return outer and (outer.undoes or is_part_of_undo(outer)) and true or nil
end

local function note_other_runs(action)
  for _, ref in ipairs((keys.keepers(action, MOST_READ))) do
    if ref ~= action.run and string.sub(ref, 1, 1) ~= '/' then undo.note_reliance(action, ref) end
  end
end

-- A borrower keeps its place in each line. It could not find that again behind a lender that has left.
local function give_sublines(action)
  local borrows, places = action.borrows, {}
  for _, line in ipairs(action.lines) do places[line] = ordered.stands_in(action, line) or nil end
  action.borrows = nil
  ordered.move_behind_lenders(action, borrows)
  for line, place in pairs(places) do call('ZADD', prefix .. 'order:' .. line, place, action.id) end
end

migration.add_walk({name = 'inner-calls', to = 3, match = 'action:*', convert = function(_, id)
  local action = actions.load(id)
  if not (action and (action.has_inner or action.parent or action.borrows or action.joined)) then return end
  list_inner_calls(action)
  action.cleanup = is_part_of_undo(action)
  if action.run and action.joined then note_other_runs(action) end
  if action.borrows and action.lines and not action.sublines then give_sublines(action) end
  migration.spend(#actions.save(action) * 16)
end})

migration.add_walk({name = 'unsettled-writes', to = 3, match = 'action:*', convert = function(_, id)
  local action = actions.load(id)
  if not (action and (action.writes or action.run)) then return end
  if action.writes and action.status ~= 'succeeded' and inner_writes.any_stands(action) then
    -- One that had stopped to ask a person counted as never having run.
    if not action.first_started_at then action.first_started_at, action.interrupted = action.submitted_at, true end
    action.partial = action.ended_at and true
    if action.partial and action.tool_key and not action.cached and not action.replayed_by and not keys.holder(action.tool_key) then
      keys.hold(action.tool_key, action)
    end
    migration.spend(#actions.save(action) * 16)
    if action.ended_at then keys.retain(action) end
  end
  if action.effect == 'read' then return end
  if (keys.last_replay(action) or NONE).status ~= 'succeeded' then repeats.list(action, true) end
  for _, run in ipairs(action.ancestors and runs.chain(action.run) or NONE) do
    if not run.wrote then
      run.wrote = true
      call('SET', prefix .. 'run:' .. run.ref, encode(run))
    end
  end
end})

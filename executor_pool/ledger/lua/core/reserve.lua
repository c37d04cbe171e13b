--@include actions
-- The reserve: a tenth of Redis's memory that accepted calls may always use, for large outputs, files and inner calls.
-- Without it, a backlog that has filled Redis would wait for room that only its own end could make.
--
-- `reserve` holds "<bytes used> <id of the action that used it last>". It is whole again once that action is gone or
-- purged, and after a day at the latest, since a run keeps its actions for as long as one of them waits.

local reserve = {}
do
  local KEY, SHARE = prefix .. 'reserve', 0.1
  local COUNTED_FROM = 0.5  -- so outputs that fill Redis by themselves have used it up before they stop others' submits

  local function spent()
    local bytes, id = string.match(call('GET', KEY) or '', '^(%d+) (.*)')
    local last = id and actions.load_whole(id)
    return last and not last.purged and tonumber(bytes) or 0, id
  end

  -- Whether `bytes` more stay within this share of the memory, or within the reserve. `id` is the action that they are for.
  function reserve.has_room(share, bytes, id)
    if not server.would_pass(share, bytes) then return true end
    local used, last = spent()
    return used == 0 or last == id or used + bytes <= SHARE * select(2, server.memory())
  end

  function reserve.use(bytes, id)
    if server.would_pass(COUNTED_FROM, bytes) then call('SET', KEY, whole(spent() + bytes) .. ' ' .. id, 'PX', DAY) end
  end
end

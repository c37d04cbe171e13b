-- Reads one part of a run, without opening it.
--
-- Request: {runs = specs from the root down, part, ...}. Reply: {error}, or {found} by `part`:
--   ref      its ref, or null if it does not exist
--   loop     its loop's view, or null
--   steps    with `after` and `till`, those steps of its transcript; fewer once they are large
--   inbox    the same of its messages, which are there only until they are read
--   memory   {name = its stored text}
--   spent    {calls, cost, ms}
--   keeps    with `id`, whether that action is one of the run's
--   actions  with `from`, a page of its actions' ids
--   writes   with `from`, [how many actions the page had, {id, tool, at, order} of those that an undo concerns]
--   children with `cursor`, [the next cursor, refs of sub-runs]

local PAGE = 64
local IS_CONTENT = {loop = true, steps = true, inbox = true, memory = true}
local ref, error = (IS_CONTENT[request.part] and runs.find or runs.find_record)(request.runs)
if error then return encode({error = error}) end

local function texts(list) return #list > 0 and encode(list) or '[]' end
local parts = {}

function parts.ref() return runs.get(ref) and encode(ref) or 'null' end

function parts.loop()
  local loop = loops.load(ref)
  return loop.head and loops.view(loop) or 'null'
end

function parts.steps() return (loops.numbered(ref, '', request.after, request.till)) end
function parts.inbox() return (loops.numbered(ref, 'message ', request.after, request.till)) end

function parts.memory() return encode(run_memory.read(ref)) end
function parts.spent() return encode(runs.peek(request.runs)[1].spent) end
function parts.keeps() return tostring(keys.is_pinned_by({id = request.id}, ref) ~= false) end
function parts.actions() return texts(call('ZRANGE', prefix .. 'run-actions:' .. ref, request.from, request.from + PAGE - 1)) end

function parts.writes()
  local ids, writes = call('ZRANGE', prefix .. 'run-actions:' .. ref, request.from, request.from + PAGE - 1), {}
  for _, id in ipairs(ids) do
    local action = actions.load(id)
    if action and undo.concerns(action, ref) then
      writes[#writes + 1] = encode({id = id, tool = action.tool, at = action.ended_at or now, order = action.order})
    end
  end
  return array({#ids, array(writes)})
end

function parts.children()
  local page = call('SSCAN', prefix .. 'run-children:' .. ref, request.cursor, 'COUNT', PAGE)
  return array({encode(tostring(page[1])), texts(page[2])})
end

return reply('{"found":' .. parts[request.part]() .. '}')

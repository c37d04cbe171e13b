-- Has an action or a run keep files. The action may be one that is about to be submitted.
--
-- Request: {action = id, run = true for the last of `runs`, or upload = true for an hour; planner, tenant, runs, url,
--   new = {id, blob, size, reference} for each file whose bytes the caller has, known = the ids of others}.
-- Reply: {write = the blobs that the caller must now write, files = views of those it already had}, {full} or {error}.
-- Sent again, it finds the same blobs and changes nothing.

local SLOWEST_BYTES_PER_MS, MEMORY_SHARE = 1000, 0.7

local owner, bytes, missing, names, found, wanted = files.owner(), 0, {}, {}, {}, {}
for _, new in ipairs(request.new) do
  local name = files.find(new.id, owner)
  if not name then missing[#missing + 1], bytes = new, bytes + new.size end
  names[#names + 1] = name or new.blob
end
if request.url == '' and #missing > 0 then
  if actions.load(request.action) then  -- they are of a call that was accepted
    if not reserve.has_room(MEMORY_SHARE, bytes, request.action) then return '{"full":true}' end
    reserve.use(bytes, request.action)
  elseif server.would_pass(MEMORY_SHARE, bytes) then
    return '{"full":true}'
  end
  server.note_stored(bytes)
end

for _, id in ipairs(request.run and request.known or NONE) do
  local error = not files.find(id, owner) and select(2, runs.find(request.runs))  -- it may be in the archive
  if error then return reply({error = error}) end
end

local holder
if request.run then
  local run, error = runs.open_record(request.runs)
  if not run then return reply({error = error}) end
  holder, run.files = 'run ' .. run.ref, true
elseif request.action then
  holder = 'action ' .. request.action
end
local action = actions.load(request.action)
for _, planner in ipairs(action and action.sharers or NONE) do table.insert(owner.planners, planner) end

for _, id in ipairs(request.known) do
  local name = files.find(id, files.owner())
  if name then names[#names + 1], found[#found + 1] = name, files.view(name) end
end
for i, new in ipairs(missing) do
  files.expect(new, owner.tenant, request.url)
  wanted[i] = encode(new.blob)
end
local written_by = now + HOUR + math.floor(bytes / SLOWEST_BYTES_PER_MS)
for _, name in ipairs(names) do
  files.hold(holder or 'upload ' .. name, name)
  files.share(name, owner.planners)
  if not holder then set_due('files', 'upload ' .. name, written_by) end
end

if #names > 0 then
  if action and not action.files then
    action.files = true
    actions.save(action)
  end
  if request.action then set_due('files', holder, action and now or written_by) end
  server.replicate()
end
return reply('{"write":' .. array(wanted) .. member('files', array(found)) .. '}')

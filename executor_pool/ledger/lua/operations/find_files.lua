-- Says where files are, and where new ones go.
--
-- Request: {ids, planner, tenant, runs, any_tenant}. Reply: {url, files = {blob, reference, url} for each that is found},
--   or {error} while one may be in the archive.

local owner, found = files.owner(), {}
for _, id in ipairs(request.ids) do
  local name = files.find(id, owner, request.any_tenant)
  if name then found[#found + 1] = files.view(name) end
end
local error = #found < #request.ids and request.runs and select(2, runs.find(request.runs))
if error and error.code ~= 'forbidden' then return encode({error = error}) end
return '{"url":' .. encode(config.files_url or '') .. member('files', array(found)) .. '}'

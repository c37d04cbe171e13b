-- Keeps the credentials in step with the workers' secret keys.
--
-- Request: {public_key, replaces, resealed = [{id, before, sealed}]}. `public_key` becomes the one that planners encrypt
--   with, if it `replaces` or there is none. Each of `resealed` is the same credential under another key.
-- Reply: {counts = how many credentials each key has encrypted, by the key's id}.

-- A halted ledger's credentials may be out of date.
if request.resealed and audit.is_halted() then return redis.error_reply(audit.HALTED) end
if request.public_key and (request.replaces or not meta.public_key) then set_meta('public_key', request.public_key) end
for _, each in ipairs(request.resealed or NONE) do
  local record = credentials.get(each.id)
  if record and record.sealed == each.before then
    record.sealed = each.sealed  -- under the same version, or a refresh that is under way could not store its tokens
    credentials.put(each.id, record)
  end
end
local counts = hash('credential-keys')
return reply({counts = next(counts) and counts or nil})

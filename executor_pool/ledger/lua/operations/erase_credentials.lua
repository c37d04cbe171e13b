-- Deletes users' credentials. Their links are plain keys, which the caller deletes.
--
-- Request: {ids}. Reply: {}.

for _, id in ipairs(request.ids) do credentials.put(id, nil) end
return reply({})

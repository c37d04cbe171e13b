--@include base
-- What a caller is told when the data is not in this release's format.

-- Returns the number of the data's format if it can be migrated, and the error for any other operation.
local function older_format()
  local number = tonumber(string.match(meta.format, '^%d+'))
  if number and number < FORMAT + 0 then return number, redis.error_reply('OLDFORMAT the ledger has format ' .. meta.format) end
  return nil, redis.error_reply('FORMAT the ledger has format ' .. meta.format .. ', this release has ' .. FORMAT)
end

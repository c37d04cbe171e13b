-- Makes a result stream anew from its latest entries, without the news of erased actions and runs. Its client
-- has read the earlier ones, or else turns to the actions themselves.
--
-- Request: {client}. Reply: {}.

local KEPT = 100
local key = prefix .. 'results:' .. request.client
local entries, life = call('XREVRANGE', key, '+', '-', 'COUNT', KEPT), call('PTTL', key)
call('UNLINK', key)
for i = #entries, 1, -1 do
  local fields, kept, is_erased = entries[i][2], {}, false
  for at = 1, #fields, 2 do
    if fields[at] == 'id' then is_erased = call('SISMEMBER', removal.ERASING, (string.gsub(fields[at + 1], '^state ', 'run '))) == 1 end
    if not is_erased then put(kept, fields[at], fields[at + 1]) end
  end
  if #kept > 0 then call('XADD', key, entries[i][1], unpack(kept)) end
end
if life > 0 then call('PEXPIRE', key, life) end
return '{}'

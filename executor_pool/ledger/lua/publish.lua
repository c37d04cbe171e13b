--@include catalog
-- Registers a group of workers and publishes its tools. The latest publication wins.
--
-- Request: {group, lease_ms, serves = {tool = json}, tools, rules, limits = {name = json}, config,
--   salt, token, only_if_empty}. A worker that merely comes back passes `only_if_empty`, so that it
--   neither undoes a newer publication nor revives a retired tool.
-- Reply: {changed = the limits whose figures changed}. `token` tells a request
--   that was sent again, which gets the same reply and does not undo a later publication.

local earlier = call('GET', prefix .. 'published:' .. request.token)
if earlier then return earlier end

write_even_if_full()
for tool, served_as in pairs(request.serves) do
  call('HSET', prefix .. 'group:' .. request.group, tool, served_as)
  call('SADD', prefix .. 'groups:' .. tool, request.group)
  catalog.groups(tool)  -- drops the groups that are gone, so that deploys do not pile them up
end
call('PEXPIRE', prefix .. 'group:' .. request.group, 6 * request.lease_ms)

local changed = {}
if not (request.only_if_empty and meta.catalog) then
  for _, key in ipairs({'tools', 'rules', 'limits'}) do
    for name, json in pairs(request[key]) do
      local before = call('HGET', prefix .. key, name)
      if before ~= json then
        call('HSET', prefix .. key, name, json)
        set_meta('catalog', whole(micros))
        if before and key == 'limits' then changed[#changed + 1] = encode(name) end
      end
    end
  end
  set_meta('config', request.config)
  set_meta('salt', meta.salt or request.salt)
end
local answer = '{"changed":' .. array(changed) .. '}'
call('SET', prefix .. 'published:' .. request.token, answer, 'PX', LONGEST_IN_TRANSIT)
return reply(answer)

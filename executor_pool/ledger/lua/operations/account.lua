-- What a planner does with a user's account.
--
-- Request: {step, tenant, user}, and by step:
--   key                                           Reply: {key}, the public key to encrypt with, if a worker has given one.
--   set          {account, sealed}                Reply: {}.
--   disconnect   {account}                        Reply: {done}, which says whether it was connected.
--   connect      {link, sealed, id, planner}      Has a worker finish what the link began, as the action `id`. `sealed` is
--                                                 the URL that the provider redirected to. Reply: {} or {error}.
-- Events: submitted, for that action.

local CODE_LASTS = 600 * SECOND  -- no provider takes an older one

if request.step == 'key' then return reply({key = meta.public_key or nil}) end
server.replicate()

if request.step == 'connect' then
  if actions.load(request.id) then return reply({}) end
  local link = connections.link(request, request.link)
  local tool = link and link.account .. '.connect'
  if not (tool and catalog.rules(tool)) then
    return reply({error = {message = 'This link was made for another user or tenant, or it has been used or has lapsed. '
      .. 'Nothing was connected.'}})
  end
  lifecycle.create(
    {id = request.id, tool = tool, planner = request.planner, tenant = request.tenant, user = request.user, internal = true,
      connects = request.link, revision = catalog.rules(tool).revision, expires_at = now + CODE_LASTS},
    {input = encode({arguments = {sealed = request.sealed}}), shown_input = '{"arguments":{},"masked":true}'})
  return reply({})
end

if request.step == 'set' then
  connections.drop_links(request, request.account)
  credentials.connect(request, request.account, request.sealed)
  return reply({})
end

local id = credentials.id(request, request.account)
local was_connected = credentials.get(id) ~= nil
credentials.put(id, nil)
connections.start_over(request, request.account)
return reply({done = was_connected})

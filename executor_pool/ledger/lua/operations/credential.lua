-- What a worker does with a user's credential. `credentials.py` has a function for each step.
--
-- Request: {step, tenant, user, account}, and by step:
--   read
--   lock       {version, token, worker, lease_ms}   Takes the right to refresh that version, if it is still the latest.
--   unlock     {version, token, sealed, revoked}    Gives it back, with the new tokens or the news that the grant is gone.
--   link       {wants, id, url, sealed}             Finds a link to share. Given one, it adds that if there is none.
--   open       {id}                                 Reads a link.
--   redeem     {id, sealed}                         Stores the tokens that the link has led to; without any, the user declined.
-- Reply: {record, public_key}, and `locked`, `link` = an id, or `sealed` = a link's secrets.

local id, step, answer = credentials.id(request, request.account), request.step, {}
local record = credentials.get(id)
local is_latest = record and record.version == request.version

if step == 'lock' then
  answer.locked = is_latest and credentials.lock(id, request.token, request.worker) or nil
elseif step == 'unlock' then
  credentials.unlock(id, request.token)
  if is_latest and request.sealed then
    record.version, record.sealed = credentials.next_version(record), request.sealed
    credentials.put(id, record)
  elseif is_latest and request.revoked then
    credentials.put(id, nil)
  end
  server.replicate()
elseif step == 'link' then
  answer.link = connections.shared_link(request, request.account, request.wants)
  if request.id and not answer.link then
    connections.add_link(request, request.id, {account = request.account, wants = request.wants, url = request.url, sealed = request.sealed})
    answer.link = request.id
  end
elseif step == 'open' then
  answer.sealed = (connections.link(request, request.id) or NONE).sealed
elseif step == 'redeem' and connections.link(request, request.id) then  -- a disconnect or an erasure voids the link
  if request.sealed then
    connections.drop_links(request, request.account)
    credentials.connect(request, request.account, request.sealed, request.id)
  else
    connections.start_over(request, request.account, true)
  end
end

answer.record, answer.public_key = credentials.get(id), meta.public_key or nil
return reply(answer)

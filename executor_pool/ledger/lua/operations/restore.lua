-- One step of bringing a ledger that has lost data in line with the audit. The caller has halted it: see audit.lua.
--
-- Request: {token}, with `standing` and `was_emptied`, or `actions` and `known_until`, or the
--   latest `order` of an action, or the `report` that ends a restore.
-- Reply: null if the comparison is not the caller's, or else {verdicts}: for each action what `restoring.take` says, or "".
-- Events: ended, amended, command.

if audit.holder() ~= request.token then return 'null' end
for _, item in ipairs(request.standing or NONE) do mirror.restore(item, request.was_emptied) end
if request.order then set_meta('order', math.max(request.order, (meta.order or 0) + 0)) end
local verdicts = {}
for i, given in ipairs(request.actions or NONE) do verdicts[i] = encode(restoring.take(given) or '') end
if request.report then
  if meta.epoch then set_meta('epoch', request.token) end  -- so the workers publish what the catalog has lost
  journal.command('restore', request.report)
  if meta.torn == request.token then  -- it has been mended, and not torn again since
    call('HDEL', prefix .. 'meta', 'torn')
    if not meta.recorded then audit.let_go() end
  end
end
new_version()
return reply('{"verdicts":' .. array(verdicts) .. '}')

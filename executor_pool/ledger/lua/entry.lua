-- The way in: FCALL <function> 0 <operation> <protocol> <request> [<text>...].
--
-- The texts become `request.texts`. They are long ones, which would take several times longer to read from the JSON.
-- A reply is JSON, whole or in pieces. If the caller must then wait for replicas, it is [how many, that reply].

local ANY_FORMAT, OLDEST_PROTOCOL = {about = true, migrate = true}, 2

return function(arguments, is_full)
  local name, protocol = arguments[1], arguments[2] + 0
  if protocol < OLDEST_PROTOCOL then
    return redis.error_reply('FORMAT the ledger is of format ' .. FORMAT .. ', and this program is of an earlier release')
  elseif not operations[name] or protocol > PROTOCOL then
    return redis.error_reply('RELEASE the workers have an older release than this program. Upgrade them first')
  end
  begin(arguments[3])
  if arguments[4] then request.texts = {unpack(arguments, 4)} end
  server.is_full = is_full
  if meta.format and meta.format ~= FORMAT and not ANY_FORMAT[name] then
    return select(2, older_format())
  end
  if not ANY_FORMAT[name] and server.may_be_replaced() then  -- the caller asks Sentinel again
    return redis.error_reply('READONLY a replica has left, and may be the master now')
  end
  if audit.is_halted() and not audit.ALLOWED[name] then return redis.error_reply(audit.HALTED) end
  local answer = operations[name]()
  return server.wait_for and {server.wait_for, answer} or answer
end

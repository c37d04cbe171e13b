-- Renews a planner's leases on step actions. Request: {leases, lease_ms}. Reply: those that were reaped.

local reaped = {}
for _, lease in ipairs(request.leases) do
  local is_renewed = call('ZADD', prefix .. 'leases', 'XX', 'CH', whole(now + request.lease_ms), lease) == 1
  if not is_renewed and leases.lapses_at(lease) == 0 then reaped[#reaped + 1] = encode(lease) end
end
return reply(array(reaped))

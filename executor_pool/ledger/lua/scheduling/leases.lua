--@include outcomes
-- Leases. `leases` holds each by the time at which it lapses. `lease:<lease>` holds, by action id,
-- the gates whose concurrency each of its attempts takes up.

local leases = {}
do
  local released
  on_begin(function() released = {} end)

  leases.held_by = per_call(function(lease)
    released[lease] = {}
    return hash('lease:' .. lease)
  end)

  -- Gives an attempt's shares back. `is_over` says that its code is known to run no more.
  function leases.release(id, lease, action, is_over)
    local held = leases.held_by(lease)
    local shares = held[id]
    if shares then
      held[id] = nil
      table.insert(released[lease], id)
      if shares ~= '' then gates.give_back_shares(id, lease, decode(shares)) end
    end
    if not (action and action.ended_at and action.lease == lease) then return end
    if is_over then
      action.lease, action.over_at = nil, now
      actions.save(action)
    end
    if action.status == 'unknown' then follow_ups.announce('in_doubt', action) end
  end

  on_reply(function()
    for lease, ids in pairs(released) do
      if #ids > 0 then call('HDEL', prefix .. 'lease:' .. lease, unpack(ids)) end
      if not next(leases.held_by(lease)) then call('ZREM', prefix .. 'leases', lease) end
    end
  end)
end

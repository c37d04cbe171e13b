--@include outcomes
-- Leases. `leases` holds each by the time at which it lapses. `lease:<lease>` holds, by action id,
-- the gates whose concurrency each of its attempts takes up.

local leases = {}
do
  local released
  on_begin(function() released = nil end)

  leases.held_by = per_call(function(lease)
    released = released or {}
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

  function leases.lapses_at(lease) return tonumber(call('ZSCORE', prefix .. 'leases', lease)) or 0 end

  -- Notes that the lease holds this attempt, and the gates whose concurrency that now takes up.
  function leases.hold(lease, id, shares)
    local text = shares and encode(shares) or ''
    leases.held_by(lease)[id] = text
    call('HSET', prefix .. 'lease:' .. lease, id, text)
  end

  -- Gives up all that a lease holds. `outcome_of(action)` says how a tool's attempt was lost. Returns the work done.
  function leases.reap(lease, outcome_of, is_dead)
    local work = 1
    for id in pairs(leases.held_by(lease)) do
      local action = actions.load(id)
      if action and action.status == 'running' and action.lease == lease and not follow_ups.announce('lost', action) then
        outcomes.apply(action, outcome_of(action))
      end
      leases.release(id, lease, action, is_dead)
      work = work + 1
    end
    return work
  end

  on_reply(function()
    if not released then return end
    for lease, ids in next, released do
      if #ids > 0 then call('HDEL', prefix .. 'lease:' .. lease, unpack(ids)) end
      if not next(leases.held_by(lease)) then call('ZREM', prefix .. 'leases', lease) end
    end
  end)
end

--@include inner_writes
-- Ended actions that are kept whole for as long as it takes, because somebody has yet to settle or finish them.
--
-- That is an `unknown` write until it is resolved or replayed. It is also one that is `unknown` or `partial` while it has
-- its tool's key, or may get that back: the same call, made again, must join it or take up its inner writes.

do
  local function has_claim(action, digest)
    local holder = keys.holder(digest)
    return holder == action or (holder and holder.key_from == action.id and (not holder.ended_at or holder.status == 'unknown'))
  end

  local function is_outstanding(action)
    if action.status == 'unknown' then
      return not action.replayed_by or has_claim(action, action.tool_key) or has_claim(action, action.via_key)
    end
    if not (action.partial and action.tool_key) or action.cached then return false end
    local lapses_at = remembered.key_lapses_at(action.tool, action.amended_at or action.ended_at)
    if lapses_at and lapses_at <= now then return false end
    set_due('outstanding', action.id, math.min(lapses_at or math.huge, now + config.keep_failed))
    return has_claim(action, action.tool_key)
  end

  local function review(action)
    if not action.ended_at or action.remembered or (is_outstanding(action) or nil) == action.outstanding then return end
    action.outstanding = not action.outstanding or nil
    actions.save(action)
    keys.retain(action)
  end

  function timers.outstanding(id) review(actions.load(id) or NONE) end

  follow_ups.on('retained', function(action)
    if action.outstanding or action.partial or action.status == 'unknown' then review(action) end
    -- The key may have gone back to the lender, which gives the one before that a claim again.
    local lender = actions.load(action.key_from)
    if lender then review(lender) end
    if lender and lender.key_from then timers.outstanding(lender.key_from) end
  end)
end

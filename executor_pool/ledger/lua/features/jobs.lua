--@include actions
-- Providers' own job ids, by which a webhook completes a deferred call. Each tool and each tenant has its own.
--
-- A completion may name the tool, the tenant, both or neither. So a job is filed under each of those scopes, where
-- a scope is "<digest of the job id>", followed by "\t<tool>\t<tenant>" unless both are left out.
--   token:<scope>       "<action's id>\t<tool>\t<tenant>", or "*" if several jobs are in that scope
--   completion:<scope>  a completion that came before its job was known

local jobs = {}
do
  local REPEATED_FOR = 7 * DAY  -- providers send a webhook again for days, and it must not reach a later job

  function jobs.scope(digest, tool, tenant)
    return (tool or tenant) and digest .. '\t' .. (tool or '') .. '\t' .. (tenant or '') or digest
  end

  -- The narrowest first.
  local function scopes_of(action, digest)
    local tool, tenant = action.via or action.tool, action.tenant
    if not tenant then return {jobs.scope(digest, tool), digest} end
    return {jobs.scope(digest, tool, tenant), jobs.scope(digest, tool), jobs.scope(digest, nil, tenant), digest}
  end

  -- The id of the only action with a job in that scope, or "*"; and whose it is.
  function jobs.find(scope)
    local filed = call('GET', prefix .. 'token:' .. scope)
    if filed then return string.match(filed, '^([^\t]*)(.*)') end
  end

  -- For a word from outside on a call whose secrets its sender cannot learn, so that any part of it may be one.
  function jobs.mask_whole(word)
    word.shown_output = word.output and '"**********"'
    word.error = word.error and {code = word.error.code, message = 'The job failed. Its message was dropped, as it may hold a secret.'}
  end

  -- Has the job id lead to the action for `ms`, and for as long after that as its webhook may be repeated.
  -- Returns the completion that has come under it, if any.
  function jobs.file(action, digest, ms)
    local owner, early = '\t' .. (action.via or action.tool) .. '\t' .. (action.tenant or ''), nil
    for _, scope in ipairs(scopes_of(action, digest)) do
      local key, id, its_owner = prefix .. 'token:' .. scope, jobs.find(scope)
      local other = id ~= action.id and actions.load(id)
      local is_shared = id and id ~= action.id and (its_owner ~= owner or (other and not other.ended_at))
      call('SET', key, is_shared and '*' or action.id .. owner, 'PX', whole(math.max(ms + REPEATED_FOR, call('PTTL', key))))
      if not is_shared then early = decode(call('GETDEL', prefix .. 'completion:' .. scope)) or early end
    end
    if early and (action.purged or actions.payload(action, 'shown_input')) then jobs.mask_whole(early) end
    return early
  end

  -- For an action that has ended, and that a completion may yet settle while it is kept.
  function jobs.outlast(action, digest)
    for _, scope in ipairs(scopes_of(action, digest)) do
      call('PEXPIRE', prefix .. 'token:' .. scope, whole(math.max(tonumber(actions.time_left(action)), REPEATED_FOR)), 'GT')
    end
  end

  -- Keeps a completion for a job that a call may be about to name. Says whether it was the first.
  function jobs.keep_early(scope, completion)
    local key = prefix .. 'completion:' .. scope
    call('SET', key, encode(completion), 'NX', 'PX', HOUR)
    return decode(call('GET', key)).token == completion.token
  end
end

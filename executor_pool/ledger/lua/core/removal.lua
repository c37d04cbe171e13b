--@include lifecycle
--@include archive
-- What purging and erasing have in common.
--
-- `erasing` holds the ids of erased actions whose events are still whole in the journal, and
-- `journal-copy` the part of the journal that was rewritten without them: see scrub.lua. `said-secrets` holds, by
-- "run <ref>", the time until which a conversation's recorded lines are to go too, since a user typed a secret there.

local removal = {ERASING = prefix .. 'erasing', COPY = prefix .. 'journal-copy',
  SAID_SECRETS = prefix .. 'said-secrets'}
do
  -- Why the action must stay whole, if it must. An `unknown` one has yet to be settled.
  function removal.obstacle(action)
    return not action.ended_at and 'open' or action.status == 'unknown' and 'unknown' or nil
  end

  -- The record must be saved afterwards.
  function removal.drop_payloads(action)
    files.release('action', action.id)
    call('UNLINK', actions.payload_key(action.id))
    action.purged, action.spilled, action.report_at = true, nil, nil
    action.input, action.output = actions.NO_INPUT, action.status == 'succeeded' and actions.NO_OUTPUT or nil
  end

  -- Has the journal, the audit and Flower forget an action; with "run <ref>" a conversation; or with
  -- "joiner <digest> <id>" who it was that joined an action. The digest is of that planner, tenant and user.
  function removal.announce(id)
    call('SADD', removal.ERASING, id)
    call('PEXPIRE', removal.ERASING, whole(config.keep_unknown))
    call('UNLINK', removal.COPY)  -- it has these events whole
    journal.add('erased')
    journal.attach('id', id)
    journal.attach('data', encode({by = request.by, reason = request.reason}))
  end

  -- Takes what people and tools wrote out of a record. `private` is as audit/history.py declares it, and
  -- `name_of` gives the name under which this record has a field.
  function removal.scrub(record, private, name_of)
    for _, field in ipairs(private.fields) do record[name_of(field)] = nil end
    for _, field in ipairs(private.signed) do
      local signed = record[name_of(field)]
      if type(signed) == 'table' then signed.reason, signed.by = nil, signed.is_user and 'its user' or signed.by end
    end
    local error = record[name_of('error')]
    if type(error) == 'table' then error.message = private.message end
  end
end

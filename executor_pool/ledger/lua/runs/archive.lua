--@include step_actions
--@include files
-- The ledger's part in the archive, where the audit keeps runs. operations/archiver.py does the rest.
--
-- A recorder copies a run once it has been quiet for some minutes. It copies it again when the run rests, and only
-- then has the ledger let go of the contents. So a crash leaves them in both places, and never in neither.
--
--   runs-to-copy       refs, by when a recorder is to take each
--   runs-wanted        by ref, the `away` of each run that somebody waits for
--   runs-wanted-bell   a list on which recorders block
--   run-mail:<ref>     the messages that wait for the run to come back: see inbox.lua
-- `meta.archives` exists once a recorder has run. Redis knows every copy that was written until that time.

local archive = {TO_COPY = prefix .. 'runs-to-copy', WANTED = prefix .. 'runs-wanted'}
do
  local BELL = prefix .. 'runs-wanted-bell'

  function archive.mail_key(ref) return prefix .. 'run-mail:' .. ref end
  function archive.has_mail(ref) return call('EXISTS', archive.mail_key(ref)) == 1 end

  local function keys_of(kinds, ref)
    local found = {}
    for i, kind in ipairs(kinds) do found[i] = prefix .. kind .. ref end
    return unpack(found)
  end

  -- Whether the run has a conversation, a memory or the like, here or in the archive.
  function archive.remembers(run) return run.away ~= nil or call('EXISTS', keys_of(runs.CONTENTS, run.ref)) > 0 end

  function archive.has_contents(run)
    return archive.remembers(run) or call('EXISTS', archive.mail_key(run.ref), prefix .. 'blobs-of:run ' .. run.ref) > 0
  end

  -- The cursor of the latest event of a run that is away; "0" if it has none.
  function archive.last_event(run) return run.away and string.match(run.away, '%S+$') end

  -- Whether it has open calls, an unread message or a step to take.
  function archive.is_busy(run) return run.open > 0 or loops.load(run.ref).action ~= nil or archive.has_mail(run.ref) end

  function archive.ask_for_copy(run) call('ZADD', archive.TO_COPY, 'NX', whole(now), run.ref) end

  -- Stands for the run as it is stored. Whatever changes its contents changes this too.
  function archive.stamp(ref) return redis.sha1hex(call('GET', prefix .. 'run:' .. ref) or '') end

  function runs.ask_back(run)
    if call('HGET', archive.WANTED, run.ref) ~= run.away then
      call('HSET', archive.WANTED, run.ref, run.away)
      call('RPUSH', BELL, '')
      call('LTRIM', BELL, 0, 0)
      call('PEXPIRE', BELL, HOUR)
    end
    local is_served = call('EXISTS', prefix .. 'recorder') == 1
    return {code = is_served and 'away' or 'stranded', message = 'The run ' .. run.id .. ' was idle and has moved to the audit. '
      .. (is_served and 'The recorder has yet to bring it back.' or 'No recorder is at work to bring it back. Check it, and its database.')}
  end

  function archive.mark_present(run)
    run.away, run.paused_at = nil, nil
    call('HDEL', archive.WANTED, run.ref)
    runs.touch(run)
  end

  function archive.drop_leads(ref) call('UNLINK', keys_of(runs.LEADS, ref)) end

  -- Takes the conversation, the memory and the like out of Redis. Files and waiting messages stay.
  function archive.clear(ref)
    step_actions.drop_loop(loops.load(ref))
    call('UNLINK', keys_of(runs.CONTENTS, ref))
  end

  -- Ends all of a run's contents, wherever they are. The next copy takes them out of the archive.
  function archive.drop_contents(run)
    files.release('run', run.ref)
    archive.clear(run.ref)
    archive.drop_leads(run.ref)
    call('UNLINK', archive.mail_key(run.ref))
    runs.note_lost_values(run)  -- in past.lua
    run.files, run.memory_may_hold_secret = nil, nil
    archive.mark_present(run)
    if meta.archives then archive.ask_for_copy(run) else call('ZREM', archive.TO_COPY, run.ref) end
  end

  -- A run that had a loop is cancelled, so that a driver that is under way makes no further call.
  function archive.erase_contents(run)
    local had_loop = call('EXISTS', loops.key(run.ref), archive.mail_key(run.ref)) > 0 or (archive.last_event(run) or '0') ~= '0'
    run.cancelled = run.cancelled or had_loop or nil
    archive.drop_contents(run)
  end

  -- Has the nearest open run that may refer to the action's files keep those. Returns how many they are.
  function archive.keep_files_of(action, ref)
    for _, run in ipairs(action.files and runs.chain(ref) or NONE) do
      if not run.closed_at and archive.remembers(run) then return files.pass_to_run(action, run) end
    end
    return 0
  end
end

--@include archive
--@include past
-- Adding messages to a loop's inbox. `sent` is a `SendRequest`: see planner_client/ledger/loops.py.
--
-- While a run is away, its messages wait in the hash `run-mail:<ref>`, since only the archive knows the keys that it has seen.
--   1, 2, ..., last   the requests, of which `delivered` have reached the inbox
--   key <digest>      the digest of the text of the message that came with this key

local inbox = {}
do
  local MOST_DELIVERED, MOST_BYTES = 32, 1048576
  local ANY_TEXT = '*'  -- the archive keeps no digest of a text that held a secret

  -- The cursor of the latest event.
  local function cursor_of(run) return archive.last_event(run) or loops.load(run.ref).last_event or '0' end

  local function in_loop(ref, sent)
    local cursor, text_digest = string.match(call('HGET', loops.key(ref), 'key ' .. sent.key) or '', '^(%S+) (%S+)')
    return cursor, text_digest == sent.text_digest or text_digest == ANY_TEXT
  end

  -- If a message has come with this key: its cursor, and whether it had the same text.
  function inbox.earlier(ref, sent)
    local text_digest = call('HGET', archive.mail_key(ref), 'key ' .. sent.key)
    if text_digest then return cursor_of(runs.get(ref)), text_digest == sent.text_digest end
    return in_loop(ref, sent)
  end

  -- Returns the cursor of the message's event. The loop must be stored afterwards.
  function inbox.add(loop, sent)
    if not loop.head then loop.head, loop.agent, loop.listed, loop.phase = sent.head, 'agent', '1', 'stopped' end
    loop.agent, loop.sent, loop.chat = sent.agent or loop.agent, (loop.sent or 0) + 1, not sent.by_driver and '1' or loop.chat
    call('HSET', loops.key(loop.ref), 'message ' .. whole(loop.sent), sent.message)
    if sent.event then
      run_events.add(loop, sent.event)
      call('HSET', loops.key(loop.ref), 'key ' .. sent.key, loop.last_event .. ' ' .. sent.text_digest)
    end
    if sent.heard then past.hear(loop.ref, sent.heard) end
    loops.touch(loop)
    step_actions.wake(loop)
    return loop.last_event
  end

  -- Keeps a message until the run is back. Returns a cursor that its event will follow.
  function inbox.hold(run, sent)
    local key = archive.mail_key(run.ref)
    sent.runs, run.closed_at = nil, run.cancelled and run.closed_at or nil
    call('HSET', key, whole(call('HINCRBY', key, 'last', 1)), encode(sent))
    if sent.event then call('HSET', key, 'key ' .. sent.key, sent.text_digest) end
    if run.away then runs.ask_back(run) end
    return cursor_of(run)
  end

  -- Makes way for an earlier conversation, in a loop that has no step yet. The keys and events of its messages stay.
  function inbox.hold_unread(run, loop)
    for number = 1, loop.sent or 0 do
      local field = 'message ' .. whole(number)
      inbox.hold(run, {key = '', message = call('HGET', loops.key(run.ref), field), head = loop.head, agent = loop.agent})
      call('HDEL', loops.key(run.ref), field)
    end
    step_actions.drop(loop)
    loops.reset(loop)
  end

  -- Moves some of the messages that have waited to the inbox, in their order. One whose key was used for
  -- another text is added too, since it was accepted.
  function timers.mail(ref)
    local key, run, loop, bytes = archive.mail_key(ref), runs.get(ref), loops.load(ref), 0
    if not (run and archive.has_mail(ref)) or run.away then return end
    for count = 1, MOST_DELIVERED do
      local number = whole(call('HINCRBY', key, 'delivered', 1))
      local sent = cjson.decode(call('HGET', key, number))
      local cursor, is_same = in_loop(ref, sent)
      call('HDEL', key, number, 'key ' .. sent.key)
      if cursor and not is_same then sent.key = sent.key .. sent.text_digest end
      if not (cursor and (is_same or in_loop(ref, sent))) then inbox.add(loop, sent) end
      bytes = bytes + #sent.message
      local is_last = number == call('HGET', key, 'last')
      if is_last or bytes > MOST_BYTES or count == MOST_DELIVERED then
        if is_last then call('UNLINK', key) else set_due('mail', ref, now) end
        loops.store(loop)
        return count
      end
    end
  end
end

--@include results
-- What followers of a run are told. `run-events:<ref>` is a stream of its latest events, as opaque JSON.
-- Each entry names the one before it, so that a reader can prove it missed none.
--
-- These functions change a loop's `last_event`, `event_bytes` and `draft`, which must be stored afterwards.

local run_events = {}
do
  local MOST_BYTES, ENTRY_BYTES, DROPPED_AT_ONCE = 1048576, 50, 16

  function run_events.key(ref) return prefix .. 'run-events:' .. ref end

  local function trim(loop)
    local key = run_events.key(loop.ref)
    for _, entry in ipairs(call('XRANGE', key, '-', '+', 'COUNT', DROPPED_AT_ONCE)) do
      if loop.event_bytes <= MOST_BYTES or entry[1] == loop.last_event then return end
      call('XDEL', key, entry[1])
      loop.event_bytes = loop.event_bytes - #entry[2][4] - ENTRY_BYTES
    end
    return true
  end

  function run_events.add(loop, json)
    loop.last_event = call('XADD', run_events.key(loop.ref), '*', 'after', loop.last_event or '0', 'event', json)
    loop.event_bytes = (loop.event_bytes or 0) + #json + ENTRY_BYTES
    while loop.event_bytes > MOST_BYTES and trim(loop) do end
    results.announce('events ' .. loop.ref)
  end

  -- Takes back the text of a turn that will never be saved. `draft` is that turn's number.
  function run_events.drop_draft(loop)
    if not loop.draft then return end
    run_events.add(loop, '{"kind":"reset","turn":' .. loop.draft .. '}')
    loop.draft = nil
  end

  -- Some of the events after a cursor, each as [its cursor, the one before, event]; their size; and whether that is all.
  function run_events.after(ref, cursor, most_bytes)
    local PAGE, found, bytes = 200, {}, 0
    for _, entry in ipairs(call('XRANGE', run_events.key(ref), cursor == '0' and '-' or '(' .. cursor, '+', 'COUNT', PAGE)) do
      if bytes > most_bytes then return found, bytes, false end
      found[#found + 1] = '["' .. entry[1] .. '","' .. entry[2][2] .. '",' .. entry[2][4] .. ']'
      bytes = bytes + #entry[2][4]
    end
    return found, bytes, #found < PAGE
  end
end

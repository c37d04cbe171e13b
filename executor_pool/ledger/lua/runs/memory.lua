--@include actions
--@include runs
-- Runs' memory. `run-memory:<ref>` is a hash of each name's JSON, which lines of patches may follow.
-- planner_client/core/memory.py reads those; here they are opaque.

local run_memory = {}
do
  local MOST_BYTES = 65536
  run_memory.FULL = "A run's memory holds at most 65,536 bytes of JSON."

  function run_memory.read(ref) return hash('run-memory:' .. ref) end

  -- The text to store for a `MemoryChange` (see tools/memory.py), or nil to forget the name.
  local function changed(stored, change)
    local value = change.value ~= '' and change.value or nil
    if not change.patch then return value end
    local length = change.seen[1]
    local starts_as_seen = redis.sha1hex(string.sub(stored, 1, length)) == change.seen[2]
    if starts_as_seen and #stored == length then return value end
    if starts_as_seen and change.folded and string.sub(stored, length + 1, length + 1) == '\n' then
      stored = change.folded .. string.sub(stored, length + 1)
    end
    return (stored == '' and 'null' or stored) .. '\n' .. change.patch
  end

  local function size_of(memory)
    local size = 0
    for name, text in pairs(memory) do size = size + #name + #text end
    return size
  end

  -- Makes all of the changes; or none, and returns false, if they would take the memory past its bound.
  function run_memory.save(ref, changes)
    local memory, key = run_memory.read(ref), prefix .. 'run-memory:' .. ref
    local before = size_of(memory)
    for name, change in pairs(changes) do memory[name] = changed(memory[name] or '', change) end
    if size_of(memory) > math.max(before, MOST_BYTES) then return false end
    for name in pairs(changes) do
      if memory[name] then call('HSET', key, name, memory[name]) else call('HDEL', key, name) end
    end
    return true
  end

  -- Saves what an attempt has changed. If it cannot, it marks the action and returns the error.
  function run_memory.keep(action, outcome)
    local run = (outcome.memory or outcome.memory_fault) and action.run and runs.get(action.run)
    if not run or action.erasure then return nil end
    if outcome.memory and not run.away and run_memory.save(run.ref, outcome.memory) then
      -- The archive can mask only the secrets of a turn's calls, which the loop's steps name.
      if actions.payload(action, 'shown_input') and run.memory_may_hold_secret ~= 'unnamed' then
        run.memory_may_hold_secret = string.sub(action.key or '', 1, 5) == 'turn:' and not action.parent and 'named' or 'unnamed'
      end
      return runs.touch(run)
    end
    action.memory_lost = true
    local fault = outcome.memory_fault or run.away and "The run's memory has moved to the audit." or run_memory.FULL
    return {code = 'memory_lost', message = fault .. " The call's changes to it were not saved."}
  end
end

--@include base
-- Tells a planner whose name is nearly one in the policy, so that a slip does not give it the rights of "*".
--
-- Two names are near if they differ only in case, in punctuation, in a final s, or by one slip inside a word of five
-- or more letters. So `agent-a` and `agent-b` are not. `policy-near` leads from each spelling to the policy's name.

local near_names = {}
do
  local KEY, SHORTEST_WORD = prefix .. 'policy-near', 5

  local function folded(name) return (string.gsub(string.gsub(name, '[^%w]', ''), 's$', '')) end

  -- The folded name, and the same without each inner letter of its long words. Near names share one of these.
  local function spellings(name)
    name = string.lower(name)
    local found = {folded(name)}
    for from, word in string.gmatch(name, '()(%a+)') do
      for at = from + 1, #word >= SHORTEST_WORD and from + #word - 2 or from do
        found[#found + 1] = folded(string.sub(name, 1, at - 1) .. string.sub(name, at + 1))
      end
    end
    return found
  end

  -- `entries` are the policy's, by name.
  function near_names.index(entries)
    call('DEL', KEY)
    for name in pairs(entries) do
      local fields = {}
      for _, spelling in ipairs(string.find(name, '^[*[]') and NONE or spellings(name)) do put(fields, spelling, name) end
      if #fields > 0 then call('HSET', KEY, unpack(fields)) end
    end
  end

  -- The name in the policy that this one is near to, if any.
  function near_names.find(planner)
    for _, name in ipairs(call('HMGET', KEY, unpack(spellings(planner)))) do
      if name then return name end
    end
  end
end

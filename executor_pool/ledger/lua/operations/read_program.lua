-- Reads what a program is rebuilt from. Request: {id, after}.
-- Reply: {snapshot}, if it has one; or with `after`, {steps = a page of those that follow that many}.

local TO_A_PAGE = 64
local key = programs.key(request.id)
if not request.after then return reply({snapshot = call('HGET', key, 'snapshot') or nil}) end
local numbers, steps = {}, {}
for i = 1, TO_A_PAGE do numbers[i] = whole(request.after + i) end
for _, step in ipairs(call('HMGET', key, unpack(numbers))) do steps[#steps + 1] = step or nil end
return reply('{"steps":' .. array(steps) .. '}')

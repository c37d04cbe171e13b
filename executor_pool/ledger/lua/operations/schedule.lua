-- Sets a schedule, drops one, or moves a new one on to its first occurrence.
--
-- Request: {set = a schedule, by}, {drop = its ref, any_tenant, user, by, reason} or {occurrence}.
--   With `any_tenant`, a ref without a tenant may mean the only tenant's. With `user`, only that user's is dropped.
-- Reply: {done} or {error}. Events: command.

server.replicate()
if request.drop then
  local ref, error = request.drop, nil
  if request.any_tenant then ref, error = schedules.find(ref) end
  if error then return reply({error = error}) end
  local is_anothers = request.user and request.user ~= (schedules.get(ref) or NONE).user
  return reply({done = not is_anothers and schedules.drop(ref)})
end
if request.occurrence then return reply({done = schedules.move_on(request.occurrence)}) end

local MOST_SCHEDULES = 100000
local schedule = request.set
local rules = catalog.rules(schedule.tool)
local error = rules and policy.refusal(schedule.planner, NONE, schedule.tool, rules.effect)
local before = schedules.get(schedules.ref(schedule))
if before and before.user and before.user ~= schedule.user then
  error = {message = 'Another user has the schedule ' .. schedule.name .. ". Give each user's a name of its own."}
elseif not before and (server.would_pass(0.8, 0) or call('HLEN', prefix .. 'schedules') >= MOST_SCHEDULES) then
  error = {message = 'The pool is too full for another schedule. It holds at most ' .. MOST_SCHEDULES .. '.'}
end
if error then return reply({error = error}) end
schedules.set(schedule)
return reply({done = true})

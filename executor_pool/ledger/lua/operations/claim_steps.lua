-- Starts step actions for a planner's process, each under a lease of its own: "<lease>.1", "<lease>.2" and so on.
--
-- Request: {planner, agents = {name = its lease in ms}, slots, lease, client}.
-- Reply: {claimed = `DriverView`s, more = others could start too, due_in = ms until a timer that may matter,
--   erased = a text that changes whenever a run is erased, so that the process drops the steps that it has kept}.
--   Unless there are more, the client gets a notice of the next. Sent again, it returns the same runs.

local SHORT_TRANSCRIPT = 16  -- a longer one is read apart, since the process may have most of it
local claimed, serves, has_timers = {}, {}, false
for agent, lease_ms in pairs(request.agents) do
  local tool = claimants.tool_of_agent(request.planner, agent)
  serves[tool], serves[tool .. permits.SUFFIX] = lease_ms, lease_ms
  agents.note_served(tool)
end

local function next_lease() return request.lease .. '.' .. whole(#claimed + 1) end

local function hand_over(loop)
  local is_short = (loop.steps or 0) <= SHORT_TRANSCRIPT
  local view = loops.view_for_driver(loop, member('first_steps', is_short and loops.numbered(loop.ref, '', 0, loop.steps or 0)))
  claimed[#claimed + 1] = view
  claims.count_start(#view)
end

local function consider(step)
  local may_go_on, loop = step_actions.claim(step, {lease = next_lease(), lease_ms = serves[step.tool], client = request.client})
  if loop then hand_over(loop) end
  return may_go_on
end

step_actions.keep_up()
claims.open({slots = request.slots, spare = 0, running = {}, serves = serves, consider = consider,
  ready_set = claimants.ready_set(request.planner .. '/')})
while true do
  local step = actions.load(call('HKEYS', prefix .. 'lease:' .. next_lease())[1])
  if not step then break end
  hand_over(loops.load(step.step_of))
end
if #claimed == 0 then fairness.take_from_lanes() else claims.leave_behind() end
if not claims.has_more then results.listen('ready ' .. request.planner, request.client) end

for agent in pairs(request.agents) do
  local tool = claimants.tool_of_agent(request.planner, agent)
  has_timers = has_timers or journal.counted(tool, 'hold_backoff') > 0 or journal.counted(tool .. permits.SUFFIX, 'queued') > 0
end
local pieces = {member('claimed', array(claimed)), member('more', tostring(claims.has_more)),
  member('erased', encode(meta.runs_erased or ''))}
if has_timers then return reply_with_due(pieces) end
return reply('{' .. string.sub(table.concat(pieces), 2) .. '}')

-- Has a request to a model pass its limits, or ends its permit.
--
-- Request: a `PermitRequest`, see planner_client/ledger/loops.py. With `in_place`, a step action that cannot pass
--   stands in line at the gate, and its client gets a notice when its turn comes.
-- Reply: {}, {wait = ms after which to ask again} or {lost}. Sent again, it counts nothing twice.

local LOOK_AGAIN = 1000
local loop = loops.load(request.ref)
local step = step_actions.held_by(loop, request)
if not step then return reply({lost = true}) end
loops.store(loop)

local function finish()
  local weights = {}
  for _, use in ipairs(request.uses) do weights[use.name] = use.weight end
  permits.settle(step, weights)
  for _, pass in ipairs(request.cool_ms and gates.of(step) or NONE) do windows.cool(pass.gate, request.cool_ms) end
end

-- Returns how long to wait, unless it has passed.
local function begin_request()
  for _, use in ipairs(request.uses) do
    permits.publish(use)
    agents.note_limit(use.name)
  end
  if permits.use_claimed(step, request.uses, request.name) then return nil end
  permits.settle(step)
  permits.describe(step, request.uses)
  if not permits.has_way(step) then
    if not request.in_place then return LOOK_AGAIN end
    step.waits_in_place = true
    fire_timers()
    if permits.block(step) then
      results.listen('#' .. step.lease, request.client)
      return math.max(1, math.min(LOOK_AGAIN, (lanes.parked('#' .. step.lease).till or math.huge) - now))
    end
  end
  permits.grant(step, request.name)
end

local wait
if request.is_done then
  if step.permit == request.name then finish() end
elseif step.permit ~= request.name then
  wait = begin_request()
end
actions.save(step)
return reply({wait = wait})

--@include actions
--@include catalog
-- Actions as others get them. `planner_client/core/wire.py` declares a planner's view.

local views = {}
do
  function views.summary(action)
    return encode({id = action.id, tool = action.tool, planner = action.planner, tenant = action.tenant, user = action.user,
      status = action.deferred and action.status == 'queued' and 'running' or action.status,
      attempts = action.attempts, error = action.error, submitted_at = action.submitted_at,
      first_started_at = action.first_started_at, ended_at = action.ended_at, via = action.via, cost = action.cost,
      replay_of = action.replay_of, doubt = action.doubt or action.partial, changed = action.changed, parent = action.parent, run_id = action.run_id,
      memory_lost = action.memory_lost, same_as = action.same_as, unjudged = action.unjudged and true,
      output_lost = action.status == 'succeeded' and (action.output_lost or action.purged or action.erasure) and true or nil,
      request = action.status == 'awaiting_approval' and action.asked or nil,
      summary = action.status == 'awaiting_approval' and action.question and action.question.summary or nil})
  end

  -- A large output is stored once, and sent only to a planner that asks for it.
  function views.must_fetch(action) return action.status == 'succeeded' and not action.output end

  -- A planner must not hear an outcome that a failover could take back. So it asks for it, and then waits for the replicas.
  -- That also goes for a write that never started, which would start on the promoted replica.
  function views.needs_replicas(action)
    return action.ended_at and select(2, server.replicas()) > 0
      and ((action.effect or 'read') ~= 'read' or (catalog.rules(action.tool) or NONE).effect ~= 'read')
  end

  -- `members` are further JSON members.
  function views.for_planner(action, members)
    return '{"action":' .. views.summary(action) .. member('output', action.status == 'succeeded' and action.output)
      .. member('fetch', views.must_fetch(action) and 'true') .. (members or '') .. '}'
  end

  -- For the pool's own processes, which know the record's codes.
  function views.for_pool(action, members)
    return '{"id":' .. encode(action.id) .. ',"action":' .. actions.pack(action) .. (members or '') .. '}'
  end
end

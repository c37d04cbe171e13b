-- To format 3: the keys that are still held are remembered, and what is unsettled or has waited is kept for longer.

migration.add_walk({name = 'lasting-keys', to = 3, match = 'action:*', convert = function(_, id)
  local action = actions.load(id)
  if not (action and action.ended_at) then return end
  local is_keyed = action.caller_key or action.tool_key or action.joined
  if not (is_keyed or action.status == 'unknown' or actions.has_waited(action)) then return end
  action.voided = inner_writes.is_undone(action) or nil
  migration.spend(#actions.save(action) * 16)
  keys.retain(action)
  if action.status == 'unknown' then call('PERSIST', prefix .. 'index:unknown') end
end})

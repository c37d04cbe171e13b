--@include inner
--@include health
-- An approval is for one caller, so a cached read that needs one leaves the cache. So does one whose inner call does.
--
-- Callers who have joined it by then cannot be told apart from the first. It is refused for them all, and from then
-- on the tool's calls join only reads that have ended.

follow_ups.on('awaits_approval', function(action)
  local is_shared, read = false, action
  while read and not read.ended_at do
    if read.cached then
      keys.pass_on(read, nil)
      is_shared, read.tool_key, read.cached = is_shared or read.read_shared, nil, nil
      actions.save(read)
      health.of(read.tool).asks = true
      health.save(read.tool)
    end
    read = actions.load(read.parent)
  end
  if not is_shared then return end
  lifecycle.refuse(action, {code = 'approval_shared', message = 'The call needs an approval, and several callers were sharing '
    .. 'its result. Make the call again, and it will ask for you alone.'})
  return true
end)

follow_ups.on('joined', function(holder, item)
  local is_own = holder.run and holder.run == item.action.run and holder.user == item.action.user
  if holder.cached and not holder.ended_at and item.joined_by == 'tool_key' and not is_own then holder.read_shared = true end
end)

hooks.add('cached', {meets = function(item, holder) return not holder.ended_at and health.of(item.action.tool).asks end})

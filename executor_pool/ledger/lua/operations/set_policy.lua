-- Puts a policy in force, or lifts it.
--
-- Request: {entries, digest, roles_digest, tenants_digest, by, reason, file, at_start}. `entries` holds each planner's
--   rights, the roles under "[approvers]", the rules under "[rules]" and budgets under "[tenants]". Without it the policy
--   is lifted. Without `digest` it names no planner, and what it lacks stays as it is. `file` is the release of a worker's
--   file, which that worker has just read `at_start`, or seen change.
-- Reply: {changed}, {error}, or {passed_over} for a worker's file that gives way: to a "command" since it was
--   applied, or for now to a "newer" file.
-- Events: command.

local UNRESTRICTED = {tools = '*', delegates = '*', execute = true, read_only = false, weight = 1}
local DIGEST_CHARS = 12

local file, last_file = request.file, meta.policy_file
local is_by_hand = last_file and meta.policy_by_hand == last_file

-- Only a changed file is applied. A worker that starts with an earlier one has not changed anything.
local is_earlier = file and request.at_start and releases.get(file)
if is_by_hand and (file == last_file or is_earlier) then return reply({passed_over = 'command'}) end
if file and file == last_file then return reply({changed = false}) end
if is_earlier and releases.live()[last_file or ''] then return reply({passed_over = 'newer'}) end

local is_partial = request.entries and not request.digest
local roles = (request.entries or NONE)['[approvers]'] or is_partial and policy.approvers() or NONE
local rules = (request.entries or NONE)['[rules]'] or is_partial and policy.rules() or NONE

local function lacking(who, role)
  return role and role ~= approval.USER and not roles[role] and who .. ' needs the role ' .. role .. ' under [approvers], and this policy lacks it.'
end

local objection
for _, tool in ipairs(request.entries and not request.at_start and call('HKEYS', prefix .. 'rules') or NONE) do
  objection = objection or lacking('The tool ' .. tool, catalog.rules(tool).approvers)
end
for _, rule in ipairs(rules.list or NONE) do objection = objection or lacking('The rule "' .. rule.name .. '"', rule.role) end
if objection then return reply({error = {message = objection}}) end

local entries, digest = {}, request.digest
if is_partial then
  entries, digest = hash('policy'), string.sub(meta.policy or steering.NO_PLANNERS, 1, DIGEST_CHARS)
  if digest == steering.NO_PLANNERS then entries['*'] = entries['*'] or encode(UNRESTRICTED) end
end
for name, entry in pairs(request.entries or NONE) do entries[name] = encode(entry) end
local tenants = (request.entries or NONE)['[tenants]']
if tenants then tenant_budgets.state(entries, tenants, request.tenants_digest) end
if not (rules.list or NONE)[1] then entries['[rules]'] = nil end
local roles_digest = request.roles_digest or is_partial and string.match(meta.policy or '', '^%x*', DIGEST_CHARS + 1)
digest = digest and digest .. (roles_digest or '') .. (entries['[rules]'] and '+' .. rules.digest or '')
  .. (entries['[tenants]'] and '-' .. decode(entries['[tenants]']).digest or '')

local is_change = (meta.policy or nil) ~= digest
if is_change or file then
  server.replicate()
  steering.set_policy(digest, entries, whole(math.max(micros, (meta.policy_at or 0) + 1)))
  if file then releases.meet(file) end
  set_meta('policy_file', file or last_file or '')
  set_meta('policy_by_hand', not file and last_file or '')
  new_version()
end
if is_change then journal.command('policy', {planners = request.entries}) end
return reply({changed = is_change})

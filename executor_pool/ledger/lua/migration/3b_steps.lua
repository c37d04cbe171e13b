-- From format 2 to 3: a loop that has work or waits for calls gets a step action, and the loops' own queues go.
--
-- Python reads each loop's steps and then its unread messages, a page at a time: see old_loops.py. `converted`
-- holds how far it has got. A loop is done once its head has an epoch.

local OLD_KEYS = {['loops-queue'] = true, ['loops-turns'] = true, ['loops-ready'] = true, ['loops-due'] = true,
  sleepers = true, bells = true, listeners = true}
local OLD_FIELDS = {'waits_for', 'waits_end', 'shares', 'until', 'said', 'passed', 'tries', 'queue', 'tenant', 'driver',
  'released', 'converted'}
local EPOCH = '{"epoch":""'  -- empty, so that its calls keep their keys
local PAGE, PAGE_BYTES = 200, 1048576

local walk = {name = 'steps', to = 3, match = '*'}

local function is_done(loop) return not loop.head or string.sub(loop.head, 1, #EPOCH) == EPOCH end
local function progress_of(loop) return decode(call('HGET', loops.key(loop.ref), 'converted')) or {count = 0, turn = 0} end
local function total_of(loop) return (loop.steps or 0) + loops.unread(loop) end

local function field_of(loop, number)
  local steps = loop.steps or 0
  return number <= steps and whole(number) or 'message ' .. whole((loop.read or 0) + number - steps)
end

function walk.convert(kind, ref)
  if OLD_KEYS[kind] then call('UNLINK', prefix .. kind .. (ref ~= '' and ':' .. ref or '')) end
  local loop = kind == 'run-data' and loops.load(ref)
  if not loop or is_done(loop) then return false end
  local progress, texts, bytes = progress_of(loop), {}, 0
  for number = progress.count + 1, math.min(total_of(loop), progress.count + PAGE) do
    if bytes > PAGE_BYTES then break end
    texts[#texts + 1] = call('HGET', loops.key(ref), field_of(loop, number)) or '{}'
    bytes = bytes + #texts[#texts]
  end
  migration.spend(bytes + 10000)
  migration.ask(ref, {progress = progress, texts = texts})
  return progress.count + #texts < total_of(loop)
end

-- As a driver would have seen them when the loop stopped.
local function standings_of(decisions, ends)
  local standings = {}
  for id in string.gmatch(ends or '', '%S+') do standings[id] = 'pending' end
  for id in string.gmatch(decisions or '', '%S+') do
    local standing = awaiting.standing(actions.load(id))
    standings[id] = string.find(standing, '^approval') and standing or 'unseen'
  end
  return standings
end

local function finish_loop(loop, has_open_turn)
  local decisions, ends, shares = unpack(call('HMGET', loops.key(loop.ref), unpack(OLD_FIELDS)))
  call('HDEL', loops.key(loop.ref), unpack(OLD_FIELDS))
  shares = decode(shares)
  if shares then gates.give_back_shares(shares.token, 'model', shares.gates) end
  if not loop.agent then  -- format 1 kept these in the head alone
    local head = decode(loop.head) or NONE
    loop.agent, loop.listed = tostring(head.agent), head.listed ~= false and '1' or nil
  end
  local run = not loop.listed and runs.get(loop.ref)
  if run then  -- a delegate's, which has the epoch of its parent
    run.epoch = ''
    runs.save(run)
  end
  local standings = standings_of(decisions, ends)
  loop.head = EPOCH .. member('standings', encode(standings)) .. ',' .. string.sub(loop.head, 2)
  loop.phase = loop.phase == 'active' and 'working' or has_open_turn and 'paused' or 'stopped'
  local step = step_actions.take(loop, {lease = 'step-migration', lease_ms = 0, client = 'migration'})
  step_actions.release(loop, step, {standings = standings, sent = loop.sent or 0})
  loops.store(loop)
end

-- `answer` is {after, progress, steps = {number = JSON}, keys = {digest of a message's key = digest of its text}}.
function walk.answered(ref, answer)
  local loop, key = loops.load(ref), loops.key(ref)
  if is_done(loop) or progress_of(loop).count ~= answer.after then return end
  for number, text in pairs(answer.steps) do call('HSET', key, number, text) end
  for digest, text_digest in pairs(answer.keys) do
    local cursor = string.match(call('HGET', key, 'key ' .. digest) or '0', '%S+')
    call('HSET', key, 'key ' .. digest, cursor .. ' ' .. text_digest)
  end
  call('HSET', key, 'converted', encode(answer.progress))
  if answer.progress.count >= total_of(loop) then finish_loop(loop, answer.progress.has_open_turn) end
end

migration.add_walk(walk)

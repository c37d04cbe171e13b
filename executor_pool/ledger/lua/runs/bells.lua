--@include base
-- Tells a client that something it waits for has changed, so that one connection serves all of its waits.
--
-- `listeners:<topic>` holds the clients to tell, once. `bells:<client>` lists the topics that have rung for
-- it. A bell carries no news: the client reads those for itself, and also looks now and then unprompted.

local bells = {}
do
  local KEEP_MS, TO_A_STEP = '60000', 64

  function bells.listen(topic, client)
    call('SADD', prefix .. 'listeners:' .. topic, client)
    call('PEXPIRE', prefix .. 'listeners:' .. topic, KEEP_MS)
  end

  function bells.ring(topic)
    local clients = call('SPOP', prefix .. 'listeners:' .. topic, TO_A_STEP)
    for _, client in ipairs(clients) do
      call('RPUSH', prefix .. 'bells:' .. client, topic)
      call('PEXPIRE', prefix .. 'bells:' .. client, KEEP_MS)
    end
    if #clients == TO_A_STEP then set_due('bell', topic, now) end
    return #clients
  end
  timers.bell = bells.ring
end

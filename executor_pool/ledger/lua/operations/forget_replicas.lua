-- Lets a master that has lost its replicas go on alone, on an operator's word.
--
-- Request: {by, reason}. Reply: {done}, false if nothing waited for that. Events: command.

local done = server.is_cut_off()
if done then
  server.forget_replicas()
  journal.command('forget-replicas', {name = 'Redis'})
end
return reply({done = done})

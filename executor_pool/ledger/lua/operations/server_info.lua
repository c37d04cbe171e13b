-- Takes what a worker has read from INFO, for a Redis that allows no INFO in scripts.
--
-- Request: {text}, or nothing to ask only. Reply: {is_needed}.

if request.text then server.take_info(request.text) end
return reply({is_needed = server.hides_info()})

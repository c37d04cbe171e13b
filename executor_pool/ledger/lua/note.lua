--@include journal
-- Records an operator's command that Celery, not the ledger, carries out.
--
-- Request: {command, name, by, reason}. Reply: {}. Events: command.

write_even_if_full()
journal.command(request.command, {name = request.name})
return reply({})

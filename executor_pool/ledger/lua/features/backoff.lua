--@include holds
-- The wait before another attempt.

holds.define('backoff', {due = holds.release})

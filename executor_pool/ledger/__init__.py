"""The pool's data in Redis: every Lua script, every key name, the records and their migrations.

Why it is built as it is:

- The pool orders releases itself. A release is a digest of a registry or of a policy file, and the one that the pool
  met later is the newer. So users need no version numbers, and a restart can be told from a deploy.
- Actions wait in lanes. A lane is the queue of calls with the same tool, planner, tenant and limit key. A lane that
  cannot start is set aside until it can, so a claim costs the same whatever the backlog. While no calls compete, new
  calls skip the lanes and their indexes.
- A planner asks for a write's outcome where Redis has replicas. Its stream only says that there is one. `WAIT` covers
  a connection's own writes, so only a request of the planner's own can wait until the outcome is safe from a
  failover.
- A rate limit is a log of starts, since a token bucket or a fixed window admits up to twice the rate in one window.
- Arguments and outputs are opaque to Lua, whose JSON library rounds large integers and confuses `[]` with `{}`. Where
  the ledger must know whether two calls are the same under different schemas, it has the planner compare them.
- A run's memory is merged by its readers. A call that finds a value changed by another adds a patch after it, in the
  operation that ends the call. So the ledger reads no JSON, and no call waits for a lock. The next change folds the
  patches in.
- A credential comes with the claim, encrypted, so an account costs a call no further request. A refresh's lock lasts
  as long as its worker lives, since a lock that timed out would spend a refresh token twice. The MCP SDK's OAuth
  client serves all providers.
- A restored Redis is told by its process, and not by its data, which looks whole. A ledger with an audit is halted in
  each new Redis process until the journal is seen to go on from the audit's cursor. The recorder waits for the
  replicas before it writes, so a protected failover shows no loss.
- Standing data reaches the audit by name (`core/mirror.lua`), and not through the journal. So a value that changes
  with every call is saved once for each batch, and erasing has nothing to scrub. Keys need no copy, since actions'
  records have them.
- Erasing rewrites the journal. A stream's entries cannot be changed, and deleting one would lose other actions'
  events. So the journal is copied in steps, under the same ids, and swapped in. The audit and Flower follow its
  `erased` events.

The keys, which all start with the namespace, in braces on a cluster. `meta` records the format.

- `action:*`, `payload:*`, `key:*`, `joins:*`, `waiters:*`: Actions, their large payloads, and what leads to them.
  Bound: `MAX_OPEN` while open, then the `KEEP_*` settings.
- `remembered:*`, `remembered-tools`: Writes' keys, packed. Bound: For good, or a week.
- `unsettled:*`, `undone:*`, `replayed:*`: Each run's writes in doubt, and what has undone or replayed a write. Bound:
  those writes; `KEEP_UNKNOWN_SECONDS`.
- `unrecorded`, `unsaved`, `comparison`: Payloads and standing data that the audit lacks, and who compares the two.
  Bound: the recorder's lag.
- `arrivals`, `lane:*`, `turns:*`, `ready*`, `parked`, `order:*`, `unjudged*`, `judging:*`, `due`: What waits, whose
  turn it is, timers. Bound: the open actions.
- `gate:*`, `busy:*`, `line:*`: Limits in use. Bound: they expire after their longest window.
- `lease:*`, `leases`: Running attempts. Bound: the workers' slots.
- `results:*`: One stream for each client. Bound: trimmed by its reader, and gone two minutes after it.
- `journal`: Every change, in order and masked. Bound: `JOURNAL_MB` and an eighth of `maxmemory`, beside what accepted
  calls add while the recorder is away.
- `token:*`, `completion:*`: Providers' job ids, and completions that came early. Bound: 7 days after the call, and an
  hour.
- `run:*`, `run-*`: Runs' rules, memory and turns, each under its ref: planner, id and tenant. Bound: a short record
  until the run is erased; the rest until it is closed or moves to the audit.
- `runs-to-copy`, `runs-wanted`, `run-mail:*`: What the recorder has yet to move, and messages that wait for a run to
  come back. Bound: the number of runs.
- `run-data:*`, `run-events:*`, `loops*`: All of a conversation: its steps and inbox, and its events; and the lists of
  runs. Bound: 1 MiB of events for each run; the number of runs.
- `followers:*`, `listeners:*`: Which actions and clients to tell of a change. Bound: the waiting actions; gone after
  a minute.
- `agents`, `counts:*`, `served:*`, `model-limits`: What operators see of agents. Bound: they expire once unused.
- `file:*`, `blob:*`, `blob-data:*`, `blobs-of:*`, `blobs-dropped`: Who may read each file, what keeps it, and its
  bytes if there is no store. Bound: the actions and runs that refer to it.
- `releases`, `releases-live`, `release:*`: The order of releases, and what the live ones hold. Bound: the last 100.
- `tools`, `rules`, `limits`, `policy*`, `schedule*`: The catalog, the policy and the schedules. Bound: kept until
  changed by command.
- `program:*`: Programs' steps and snapshots. Bound: until each ends; its calls, and 4 MiB.
- `credentials`, `credential-keys`: Users' credentials, encrypted, and how many each secret key has encrypted. Bound:
  kept until disconnected or erased.
- `links:*`, `unconnected:*`, `refreshing:*`, `prompts:*`: OAuth links, the calls that wait for a user, and the locks
  of refreshes. Bound: a day past `APPROVAL_LAPSE`; the open actions; 10 minutes.
- `reserve`, `server-info`: How much of the memory reserve is used, and `INFO` where scripts may not read it. Bound: a
  day, and an hour.
- `home`, `peers`: On a cluster, the master that was last seen to hold all of these, and the other masters then. Bound:
  an id for each.
- `listings`: The tools that each mounted MCP server listed last. Bound: replaced when a worker starts.
"""

FORMAT = 3
"""Of the stored data and the journal. Within a format, releases run side by side."""

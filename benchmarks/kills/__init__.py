"""Kills each system's worker under a write that is not idempotent, and counts what is repeated and what is lost.

Each `peer_*` module has two functions, which take the server's URL and whether to use the safest settings:

- `work` runs a worker, whose one task is `write`. `python -m benchmarks.kills.worker` calls it.
- `connect` also takes an exit stack, and gives a function that makes one call. That returns True if the system
  says that the call succeeded, and False if it says that it failed or is unknown. It waits while the system is silent.
"""
